//! What is refused before KVM is touched.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;

use caged_vmm::{KvmUnavailable, Vm, check_kernel, probe};

use crate::programs::{HALT, bzimage, file_with, vmlinux};
use crate::{builder, layered_disk};

#[test]
fn the_probe_agrees_with_the_processors_flags() {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap();
    let has_flag = cpu.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    assert_eq!(matches!(probe(), Err(KvmUnavailable::NoHardwareSupport)), !has_flag);
}

#[test]
fn a_file_that_is_no_kernel_gets_one_clear_sentence() {
    let (elf, bz) = (vmlinux(&HALT), bzimage(&HALT));
    check_kernel(&file_with(&elf)).unwrap();
    check_kernel(&file_with(&bz)).unwrap();
    let patched = |image: &[u8], at: usize, byte| {
        file_with(&[&image[..at], &[byte], &image[at + 1..]].concat())
    };
    for (file, problem) in [
        (file_with(&[]), "file is not a Linux kernel"),
        (file_with(&[b'x'; 4096]), "file is not a Linux kernel"),
        (File::open("/").unwrap(), "is not a regular file"),
        (File::open("/proc/self/exe").unwrap(), "file is an ordinary program"),
        (patched(&elf, 18, 183), "is for another architecture"),
        (patched(&elf, 39, 0xff), "file is cut short"),
        (patched(&elf, 64 + 31, 0xff), "does not load between 1 MiB and 1 GiB"),
        (file_with(&elf[..200]), "file is cut short"),
        (file_with(&bz[..1600]), "file is cut short"),
        (patched(&bz, 0x236, 0), "has no 64-bit entry point"),
    ] {
        let expected = format!("the kernel {problem}: use an x86-64 Linux vmlinux or bzImage");
        assert_eq!(check_kernel(&file).unwrap_err().to_string(), expected);
        assert_eq!(Vm::builder(file).boot().unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_bad_setting_is_named() {
    let huge = file_with(&[]);
    huge.set_len(120 << 20).unwrap();
    let (one, other) = UnixStream::pair().unwrap();
    let with_folders = |tags: &[&str]| {
        tags.iter().fold(builder(&HALT), |builder, &tag| {
            builder.shared_folder(tag, UnixStream::pair().unwrap().0)
        })
    };
    for (builder, problem) in [
        (with_folders(&[""]), "cannot be a folder's tag"),
        (with_folders(&[&"x".repeat(37)]), "cannot be a folder's tag"),
        (with_folders(&["a\0b"]), "cannot be a folder's tag"),
        (with_folders(&["a", "a"]), "tag \"a\" is given twice"),
        (with_folders(&["a"; 9]), "9 shared folders"),
        (builder(&HALT).vcpus(0), "0 vCPUs: use 1 to 8"),
        (builder(&HALT).vcpus(9), "9 vCPUs: use 1 to 8"),
        (builder(&HALT).memory_mib(127), "127 MiB of memory: use 128 to 8192"),
        (builder(&HALT).memory_mib(8193), "8193 MiB of memory: use 128 to 8192"),
        (builder(&HALT).kernel_args("x".repeat(2048)), "too long"),
        (builder(&HALT).kernel_args("a\0b"), "NUL"),
        (builder(&HALT).initramfs(huge), "need 137 MiB"),
        (builder(&HALT).vsock_accept(5, one).vsock_accept(5, other), "port 5 is given twice"),
        ((0..17).fold(builder(&HALT), |builder, _| builder.disk(layered_disk())), "17 disks"),
    ] {
        let message = builder.boot().unwrap_err().to_string();
        assert!(message.contains(problem), "{message}");
    }
}
