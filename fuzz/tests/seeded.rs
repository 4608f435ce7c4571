//! Gives each target the same few hundred random inputs, so that none stops working unseen.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

macro_rules! targets {
    ($($name:ident)*) => {
        proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
            $(
                #[test]
                fn $name(input in prop::collection::vec(any::<u8>(), 0..400)) {
                    caged_fuzz::$name(&input);
                }
            )*
        }
    };
}

targets! {
    block net vsock small_devices frames dns agent_protocol usage
    image_layers file_snapshots vm_snapshots caged_yaml
}
