//! Hostile queues, put to every device.

use std::collections::BTreeMap;

use proptest::prelude::*;
use vm_memory::{Bytes, GuestAddress};

use crate::Fault;
use crate::block::{Block, Disk};
use crate::entropy::Entropy;
use crate::testing::{
    Descriptor, Driver, HEAP, INDIRECT, MEMORY_SIZE, NEXT, QUEUE_SIZE, WRITE, rings_of, seeded,
};
use crate::vsock::Vsock;

/// Each queue that a device reads.
fn targets() -> [(Driver, u16); 4] {
    let base = tempfile::tempfile().unwrap();
    base.set_len(1 << 20).unwrap();
    let disk = Disk::layered(base, vec![], tempfile::tempfile().unwrap()).unwrap();
    let vsock = || Driver::started(Vsock::new(BTreeMap::new()).0);
    [
        (Driver::started(Entropy), 0),
        (Driver::started(Block::new(disk)), 0),
        (vsock(), 0),
        (vsock(), 1),
    ]
}

fn assert_malformed(problem: &str, prepare: impl Fn(&mut Driver, u16)) {
    for (mut driver, queue) in targets() {
        prepare(&mut driver, queue);
        let fault = driver.worker.settle().unwrap_err();
        assert!(matches!(fault.fault, Fault::Malformed(text) if text.contains(problem)), "{fault}");
    }
}

fn assert_chain_malformed(problem: &str, chain: &[Descriptor], indirect: &[Descriptor]) {
    assert_malformed(problem, |driver, queue| {
        driver.describe(rings_of(queue)[0], chain);
        driver.describe(HEAP, indirect);
        driver.publish(queue, 0);
    });
}

#[test]
fn a_chain_that_never_ends_is_a_fault() {
    assert_chain_malformed("loops", &[(HEAP, 64, NEXT, 1), (HEAP, 64, NEXT, 0)], &[]);
    assert_chain_malformed("leaves its table", &[(HEAP, 64, NEXT, QUEUE_SIZE)], &[]);
}

#[test]
fn a_head_outside_the_table_is_a_fault() {
    assert_malformed("leaves its table", |driver, queue| driver.publish(queue, QUEUE_SIZE));
}

#[test]
fn a_buffer_outside_memory_is_a_fault() {
    for (address, len) in [(MEMORY_SIZE - 8, 9), (MEMORY_SIZE, 1), (u64::MAX - 3, 8), (0, u32::MAX)]
    {
        assert_chain_malformed("outside", &[(address, len, WRITE, 0)], &[]);
    }
}

#[test]
fn buffers_out_of_order_are_a_fault() {
    assert_chain_malformed("follows", &[(HEAP, 64, WRITE | NEXT, 1), (HEAP, 64, 0, 0)], &[]);
}

#[test]
fn a_bad_indirect_table_is_a_fault() {
    let nested = [(HEAP, 16, INDIRECT, 0)];
    assert_chain_malformed("chain", &nested, &nested);
    assert_chain_malformed("chain", &[(HEAP, 17, INDIRECT, 0)], &[]);
    assert_chain_malformed("chain", &[(MEMORY_SIZE, 16, INDIRECT, 0)], &[]);
    let long: Vec<_> = (1..=300).map(|next| (0, 1, u16::from(next < 300), next)).collect();
    assert_chain_malformed("too long", &[(HEAP, 300 * 16, INDIRECT, 0)], &long);
}

#[test]
fn an_index_beyond_the_ring_is_a_fault() {
    assert_malformed("more chains", |driver, queue| {
        driver.memory.write_obj(QUEUE_SIZE + 1, GuestAddress(rings_of(queue)[1] + 2)).unwrap();
    });
}

fn descriptor() -> impl Strategy<Value = Descriptor> {
    // Buffers may well lie on the rings themselves.
    let address = prop_oneof![8 => HEAP..HEAP + 256, 2 => 0..HEAP, 1 => any::<u64>()];
    let len = prop_oneof![8 => 0..600_u32, 4 => Just(16), 2 => Just(513), 1 => any::<u32>()];
    (address, len, prop_oneof![8 => 0..4_u16, 1 => any::<u16>()], 0..10_u16)
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_queue_is_served_or_faults_and_is_never_blamed_on_the_host(
        table in prop::collection::vec(descriptor(), 8),
        heads in prop::collection::vec(0..9_u16, 1..8),
        content in prop::collection::vec(prop_oneof![3 => Just(0), 2 => 0..14_u8, 1 => any::<u8>()], 512),
    ) {
        for (mut driver, queue) in targets() {
            driver.allocate(&content);
            driver.describe(rings_of(queue)[0], &table);
            heads.iter().for_each(|&head| driver.publish(queue, head));
            let outcome = driver.worker.settle().map_err(|fault| fault.fault);
            prop_assert!(matches!(outcome, Ok(()) | Err(Fault::Malformed(_))), "{outcome:?}");
        }
    }
}
