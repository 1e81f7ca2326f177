//! The words of the SQL that Athena reads. None of them is private, wherever it stands.

use crate::words::is_reserved;

/// Whether it is a keyword of Trino or of Hive's DDL, reserved or not.
#[rustfmt::skip]
pub fn is_keyword(word: &str) -> bool {
    is_reserved(word) || is_type(word) || matches!(
        word,
        "absent" | "add" | "after" | "all" | "alter" | "analyze" | "anti" | "any" | "asc"
            | "at" | "avro" | "bernoulli" | "bin_pack" | "both" | "bucket" | "buckets" | "call"
            | "cascade" | "cast" | "catalog" | "catalogs" | "change" | "cluster" | "clustered"
            | "collection" | "column" | "columns" | "comment" | "commit" | "conditional"
            | "constraint" | "copy" | "count" | "create" | "cube" | "current" | "current_catalog"
            | "current_date" | "current_path" | "current_role" | "current_schema" | "current_time"
            | "current_timestamp" | "current_user" | "data" | "database" | "databases" | "day"
            | "days" | "dbproperties" | "deallocate" | "default" | "define" | "defined" | "definer"
            | "delimited" | "desc" | "describe" | "dialect" | "distribute" | "distributed" | "drop"
            | "empty" | "encoding" | "error" | "escaped" | "exclude" | "excluding" | "execute"
            | "explain" | "extended" | "external" | "extract" | "fetch" | "fields" | "fileformat"
            | "filter" | "final" | "first" | "following" | "format" | "formatted" | "function"
            | "functions" | "grant" | "graphviz" | "grouping" | "groups" | "hour" | "hours" | "if"
            | "ignore" | "ilike" | "immediate" | "including" | "input" | "inputformat" | "invoker"
            | "io" | "ion" | "items" | "keep" | "key" | "keys" | "lambda" | "last" | "lateral"
            | "leading" | "limit" | "lines" | "listagg" | "localtime" | "localtimestamp"
            | "location" | "logical" | "match" | "match_recognize" | "matched" | "materialized"
            | "measures" | "merge" | "millisecond" | "minute" | "minutes" | "month" | "months"
            | "msck" | "multi" | "next" | "nfc" | "nfd" | "nfkc" | "nfkd" | "no" | "normalize"
            | "nulls" | "of" | "offset" | "omit" | "one" | "only" | "optimize" | "orc"
            | "ordinality" | "output" | "outputformat" | "over" | "overflow" | "overwrite"
            | "parquet" | "partition" | "partitioned" | "partitions" | "passing" | "past"
            | "pattern" | "per" | "pivot" | "position" | "preceding" | "precision" | "prepare"
            | "properties" | "protected" | "purge" | "qualify" | "quarter" | "quotes" | "range"
            | "regexp" | "rename" | "repair" | "replace" | "respect" | "restrict" | "returning"
            | "returns" | "revoke" | "rewrite" | "rlike" | "rollup" | "rows" | "running" | "schema"
            | "schemas" | "second" | "seconds" | "security" | "semi" | "serde" | "serdeproperties"
            | "set" | "sets" | "show" | "skip" | "some" | "sort" | "sorted" | "stats" | "stored"
            | "subset" | "system" | "system_time" | "system_version" | "tables" | "tablesample"
            | "tblproperties" | "terminated" | "textfile" | "ties" | "to" | "trailing" | "trim"
            | "truncate" | "try_cast" | "type" | "uescape" | "unbounded" | "unconditional"
            | "unknown" | "unmatched" | "unload" | "unpivot" | "update" | "use" | "utf8" | "vacuum" | "validate" | "value"
            | "verbose" | "version" | "view" | "views" | "week" | "window" | "within" | "without"
            | "wrapper" | "year" | "years" | "zone"
    )
}

/// Whether it is the name of a type.
#[rustfmt::skip]
pub fn is_type(word: &str) -> bool {
    matches!(
        word,
        "array" | "bigint" | "binary" | "boolean" | "char" | "date" | "decimal" | "double"
            | "float" | "int" | "integer" | "interval" | "ipaddress" | "json" | "map" | "numeric"
            | "real" | "row" | "smallint" | "string" | "struct" | "text" | "time" | "timestamp"
            | "tinyint" | "uuid" | "varbinary" | "varchar"
    )
}
