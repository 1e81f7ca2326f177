//! Tells a function's name from a value that only happens to stand before a bracket, as in `Acme(UK)`.

/// The functions of Trino, Hive, Spark and DuckDB whose names have no underscore.
const SINGLE_WORDS: &str = "abs acos acosh aggregate arbitrary array ascii asin asinh atan atan2 atanh avg bar base64 \
    bin bround cardinality cbrt ceil ceiling char checksum chr coalesce color combinations concat contains conv corr cos \
    cosh cot crc32 date dateadd datediff datepart datetrunc dayname dayofmonth dayofweek dayofyear decode degrees dow \
    doy e elt encode epoch every exp explode factorial features flatten floor fnv greatest hash hex histogram hypot iff \
    ifnull index infinity initcap inline instr isnan isnotnull isnull lag lcase lead least len length levenshtein list \
    ln locate log log10 log2 lower lpad ltrim map max md5 mean median millisecond min mod mode monthname murmur3 nan \
    ngrams normalize now ntile nullif nvl nvl2 overlay percentile pi pmod posexplode position pow power printf quantile \
    quarter radians rand random range rank reduce render repeat replace reverse rgb round rpad rtrim sentences sequence \
    sha sha1 sha2 sha256 sha512 shuffle sign sin sinh size slice soundex space split sqrt stack stddev strftime strpos \
    strptime substr substring sum tan tanh timezone today transform translate trim trunc truncate try typeof ucase \
    unbase64 unhex unnest upper uuid variance version week weekofyear xxhash64 yow zip";

/// Whether a word, in lower case, names a function. Names of several words are too many to list, and
/// no value that is written with underscores stands directly before a bracket.
pub fn is_function(word: &str) -> bool {
    word.contains('_') || SINGLE_WORDS.split(' ').any(|known| known == word)
}
