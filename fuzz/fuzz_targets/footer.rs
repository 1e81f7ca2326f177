//! A file's tail gives the same answer as the whole file, in at most two reads.

#![no_main]

use athena_agent_formats::footer::{FileFormat, Footer};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for format in [FileFormat::Parquet, FileFormat::Orc] {
        let parse = |start| format.parse_footer(&file[start..], file.len() as u64);
        let from_tail = match parse(file.len().saturating_sub(256)) {
            Ok(Footer::NeedsTail(length)) => parse(file.len() - length as usize),
            answer => answer,
        };
        assert_eq!(from_tail, parse(0));
        assert!(!matches!(from_tail, Ok(Footer::NeedsTail(_))));
    }
});
