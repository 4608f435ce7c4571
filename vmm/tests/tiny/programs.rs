//! Guests of a few instructions, dressed up as kernels. They run even on a KVM made in software.

#![expect(unsafe_code, reason = "the guests are assembled into this binary, and read back as data")]

use std::fs::File;
use std::io::Write;

use linux_loader::bootparam::setup_header;
use linux_loader::elf::{Elf64_Ehdr, Elf64_Phdr};
use vm_memory::ByteValued;

const LOAD_ADDRESS: u64 = 16 << 20;
pub type Program = [u8; 256];

macro_rules! programs {
    ($($(#[$doc:meta])* $name:ident: [$($line:literal),+ $(,)?];)+) => {$(
        std::arch::global_asm!(
            ".pushsection .rodata",
            concat!(".globl ", stringify!($name)),
            concat!(stringify!($name), ":"),
            $($line),+,
            concat!(".org ", stringify!($name), " + 256"),
            ".popsection",
        );
        // SAFETY: The assembly above defines exactly that many constant bytes.
        unsafe extern "C" {
            $(#[$doc])*
            pub safe static $name: Program;
        }
    )+};
}

programs! {
    /// Prints the kernel command line and the initramfs that the zero page names, then reboots.
    REPORT_AND_REBOOT: [
        "mov dx, 0x3f8",
        "mov ebx, [rsi + 0x228]",
        "2: mov al, [rbx]", "out dx, al", "inc ebx", "test al, al", "jnz 2b",
        "mov ebx, [rsi + 0x218]", "mov ecx, [rsi + 0x21c]", "jrcxz 4f",
        "3: mov al, [rbx]", "out dx, al", "inc ebx", "dec ecx", "jnz 3b",
        "4: mov al, 0xfe", "out 0x64, al",
    ];
    /// Touches memory that is not mapped, with no table of handlers.
    TRIPLE_FAULT: ["mov eax, 0x80000000", "mov eax, [rax]"];
    /// Prints one byte, then never leaves the guest of its own accord.
    SPIN: ["mov dx, 0x3f8", "out dx, al", "2: jmp 2b"];
    /// Prints one byte, then sleeps with interrupts off.
    HALT: ["mov dx, 0x3f8", "out dx, al", "2: hlt", "jmp 2b"];
    /// Counts up on the console, taking each number through the UART's scratch register.
    COUNT: [
        "xor eax, eax",
        "2: mov dx, 0x3ff", "out dx, al", "xor eax, eax", "in al, dx",
        "mov dx, 0x3f8", "out dx, al", "inc eax", "jmp 2b",
    ];
    /// Counts up on the console, keeping count of its rounds in each of 64 scattered pages.
    /// If a page has lost a write, it repeats itself instead.
    COUNT_IN_MEMORY: [
        "mov dx, 0x3f8", "mov ecx, 0",
        "2: mov ebx, ecx", "and ebx, 63", "shl ebx, 13",
        "mov eax, [rbx + 0x200000]", "add dword ptr [rbx + 0x200000], 64",
        "shr ebx, 13", "add eax, ebx", "cmp eax, ecx", "jne 3f",
        "out dx, al", "inc ecx", "jmp 2b",
        "3: out dx, al", "out dx, al", "jmp 3b",
    ];
    /// Starts the first virtio device with a descriptor that is its own successor.
    LOOPING_CHAIN: [
        // Map the device's window: a page directory for the fourth GiB, with one huge page.
        "mov dword ptr [0xa018], 0xc003", "mov dword ptr [0xc400], 0xd0000083",
        "mov rax, cr3", "mov cr3, rax",
        // Descriptor 0 has the NEXT flag, and the available ring offers it.
        "mov word ptr [0x3000c], 1", "mov word ptr [0x31002], 1",
        "mov ebx, 0xd0000000",
        "mov dword ptr [rbx + 0x70], 1", "mov dword ptr [rbx + 0x70], 3",
        "mov dword ptr [rbx + 0x24], 1", "mov dword ptr [rbx + 0x20], 1",
        "mov dword ptr [rbx + 0x70], 11",
        "mov dword ptr [rbx + 0x80], 0x30000", "mov dword ptr [rbx + 0x90], 0x31000",
        "mov dword ptr [rbx + 0xa0], 0x32000", "mov dword ptr [rbx + 0x44], 1",
        "mov dword ptr [rbx + 0x70], 15",
        "2: hlt", "jmp 2b",
    ];
}

pub fn file_with(content: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    file
}

pub fn vmlinux(program: &Program) -> Vec<u8> {
    let header = Elf64_Ehdr {
        e_ident: *b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
        e_machine: 62,
        e_entry: LOAD_ADDRESS,
        e_phoff: 64,
        e_phentsize: 56,
        e_phnum: 1,
        ..Default::default()
    };
    let segment = Elf64_Phdr {
        p_type: 1,
        p_offset: 64 + 56,
        p_vaddr: 0xffff_ffff_8000_0000 + LOAD_ADDRESS,
        p_paddr: LOAD_ADDRESS,
        p_filesz: 256,
        p_memsz: 256,
        ..Default::default()
    };
    [header.as_slice(), segment.as_slice(), program].concat()
}

pub fn bzimage(program: &Program) -> Vec<u8> {
    let header = setup_header {
        setup_sects: 1,
        header: u32::from_le_bytes(*b"HdrS"),
        version: 0x020f,
        loadflags: 1,
        xloadflags: 1,
        pref_address: LOAD_ADDRESS,
        payload_offset: 0x200,
        payload_length: 256,
        ..Default::default()
    };
    // Two sectors of set-up code and one of 32-bit entry come before the 64-bit entry.
    let mut image = [&[0xf4; 0x1f1], header.as_slice()].concat();
    image.resize(3 * 512, 0xf4);
    image.extend(program);
    image
}
