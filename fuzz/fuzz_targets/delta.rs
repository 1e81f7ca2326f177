//! Any files read as a Delta table or are refused, and catching up agrees with reading afresh.

#![no_main]

use athena_agent_fuzz::lake::{Lake, allow_decoder_panics};
use athena_agent_model::MemoryReaderState;

libfuzzer_sys::fuzz_target!(init: allow_decoder_panics(), |input: &[u8]| {
    read(input);
});

fn read(input: &[u8]) {
    let (location, lake) = Lake::unpack(input);
    let state = MemoryReaderState::default();
    let Ok(table) = lake.read_delta(&state, &location, None) else {
        return;
    };

    lake.opened.take();
    let unchanged = lake.read_delta(&state, &location, Some(&table));
    assert_eq!(unchanged.unwrap(), table);
    assert!(lake.opened.take().is_empty());

    // A mutated checkpoint may contradict the commits before it.
    let mut earlier = lake.clone();
    earlier.files.pop_last();
    if !lake.files.keys().any(|url| url.contains(".checkpoint."))
        && let Ok(previous) = earlier.read_delta(&state, &location, None)
    {
        assert_eq!(
            lake.read_delta(&state, &location, Some(&previous)).unwrap(),
            table
        );
    }
}
