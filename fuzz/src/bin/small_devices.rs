//! The entry for libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| caged_fuzz::balloon_and_entropy(input));
