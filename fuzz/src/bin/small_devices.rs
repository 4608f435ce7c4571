//! The entry for libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| caged_fuzz::small_devices(input));
