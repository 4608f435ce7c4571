//! Saving and restoring guests of a few instructions.

use std::fs::File;

use caged_vmm::{Disk, Error, Save, Vm, check_snapshot};

use crate::programs::{COUNT_IN_MEMORY, HALT, file_with};
use crate::{builder, layered_disk, wait_until};

fn share(chain: &[File]) -> Vec<File> {
    chain.iter().map(|file| file.try_clone().unwrap()).collect()
}

fn save(vm: &Vm, what: Save) -> File {
    let file = file_with(&[]);
    vm.save(&file, what).unwrap();
    file
}

/// Lets the guest visit each of its pages twice, pauses it, and checks that it counted on.
fn count_on(vm: &Vm, last: Option<u8>) -> u8 {
    let before = vm.console();
    vm.resume().unwrap();
    let is_full = |output: &[u8]| output.len() == 64 << 10;
    wait_until("more counting", || {
        vm.console().len() > before.len() + 128 || is_full(&vm.console())
    });
    vm.pause().unwrap();
    let output = vm.console();
    assert!(output.array_windows().all(|[this, next]| this.wrapping_add(1) == *next));
    assert!(last.is_none_or(|last| output[0] == last.wrapping_add(1) || is_full(&output)));
    *output.last().unwrap()
}

#[test]
#[ignore = "needs KVM"]
fn a_guest_counts_on_from_every_link_of_a_chain() {
    let vm = builder(&COUNT_IN_MEMORY).vcpus(2).boot().unwrap();
    let (mut chain, mut lasts) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        lasts.push(count_on(&vm, None));
        // A failed save must lose none of the changes.
        assert!(matches!(vm.save(&file_with(b"full"), Save::Changes), Err(Error::Snapshot(_))));
        chain.push(save(&vm, Save::Changes));
        vm.page_out(share(&chain)).unwrap();
    }
    check_snapshot(&chain).unwrap();
    for (len, last) in (1..).zip(lasts) {
        let mut chain = share(&chain[..len]);
        let clone = Vm::restorer(share(&chain)).restore().unwrap();
        let last = count_on(&clone, Some(last));
        chain.push(save(&clone, Save::Changes));
        for chain in [chain, vec![save(&clone, Save::Whole)]] {
            count_on(&Vm::restorer(chain).restore().unwrap(), Some(last));
        }
    }
}

/// The snapshot was taken in the lab. Another processor gets as far as comparing itself with it.
#[test]
#[ignore = "needs KVM"]
fn a_guest_that_a_release_saved_counts_on() {
    let released = file_with(include_bytes!("released/0.1.0.memory"));
    match Vm::restorer(vec![released]).disk(layered_disk()).restore() {
        Ok(vm) => drop(count_on(&vm, None)),
        Err(error) => assert!(error.to_string().contains("from another CPU"), "{error}"),
    }
}

#[test]
#[ignore = "needs KVM"]
fn calls_at_the_wrong_moment_and_other_devices_are_refused() {
    let vm = builder(&HALT).disk(layered_disk()).boot().unwrap();
    assert!(matches!(vm.save(&file_with(&[]), Save::Whole), Err(Error::NotPaused)));
    assert!(matches!(vm.freeze_disk(0, file_with(&[])), Err(Error::NotPaused)));
    vm.pause().unwrap();
    assert!(vm.freeze_disk(1, file_with(&[])).unwrap_err().to_string().contains("no disk 1"));
    let chain = [save(&vm, Save::Whole)];
    vm.resume().unwrap();
    vm.pause().unwrap();
    assert!(vm.page_out(share(&chain)).unwrap_err().to_string().contains("has run since"));
    assert_eq!(vm.exit(), None);

    let restorer = || Vm::restorer(share(&chain));
    let larger = Disk::layered(file_with(&[0; 8192]), vec![], file_with(&[])).unwrap();
    let read_only = Disk::read_only(file_with(&[0; 4096])).unwrap();
    for wrong in [restorer(), restorer().disk(larger), restorer().disk(read_only)] {
        let error = wrong.restore().unwrap_err();
        assert!(matches!(&error, Error::Snapshot(why) if why.contains("other devices")), "{error}");
    }
    restorer().disk(layered_disk()).restore().unwrap();
}
