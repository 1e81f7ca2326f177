//! Any files read as an Iceberg table or are refused, and each absent number has a reason.

#![no_main]

use athena_agent_formats::Numbers;
use athena_agent_formats::iceberg::Table;
use athena_agent_fuzz::lake::{Lake, allow_decoder_panics};

libfuzzer_sys::fuzz_target!(init: allow_decoder_panics(), |input: &[u8]| {
    read(input);
});

fn read(input: &[u8]) {
    let (location, lake) = Lake::unpack(input);
    let table = Table::read(&lake, &location, None);
    assert_eq!(lake.opened.take(), [&*location]);
    let Ok(table) = table else { return };
    let Ok(numbers) = table.measure(&lake) else {
        return;
    };

    let Numbers {
        metrics, absences, ..
    } = numbers;
    assert_ne!(metrics.row_count.is_some(), absences.row_count.is_some());
    assert_ne!(metrics.size_bytes.is_some(), absences.size_bytes.is_some());
    assert_ne!(metrics.updated_at.is_some(), absences.updated_at.is_some());
    assert_eq!(Table::read(&lake, &location, Some(&table)).unwrap(), table);
}
