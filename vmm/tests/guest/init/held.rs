//! State that the init keeps between commands, for a snapshot to carry.

use std::arch::asm;
use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const WORDS_PER_PAGE: usize = 512;
const VECTOR: [u64; 4] = [0x1111, 0x2222, 0x3333, 0x4444];
const LOADED: u8 = 1;
const WANTED: u8 = 2;

static VECTOR_PHASE: AtomicU8 = AtomicU8::new(0);

#[derive(Default)]
pub struct Held {
    pub file: Option<File>,
    memory: Vec<u64>,
    /// Each returns whether all went well.
    threads: Vec<JoinHandle<bool>>,
}

impl Held {
    /// Writes `mark` to every page of so much new memory, and frees what was held before.
    pub fn fill(&mut self, mib: usize, mark: u64) {
        self.memory = vec![0; mib << 17];
        self.memory.iter_mut().step_by(WORDS_PER_PAGE).for_each(|word| *word = mark);
    }

    /// The marks in the held memory, without repeats.
    pub fn marks(&self) -> String {
        let mut marks: Vec<_> = self.memory.iter().step_by(WORDS_PER_PAGE).collect();
        marks.dedup();
        format!("{marks:?}")
    }

    pub fn start_sleeper(&mut self, duration: Duration) {
        self.threads.push(thread::spawn(move || {
            thread::sleep(duration);
            true
        }));
    }

    /// Starts a thread that spins with a value in a YMM register, and nowhere else.
    pub fn hold_vector(&mut self) -> io::Result<()> {
        if !is_x86_feature_detected!("avx2") {
            return Err(io::Error::other("this guest has no AVX2"));
        }
        self.threads.push(thread::spawn(|| {
            let mut doubled = [0_u64; 4];
            // SAFETY: The processor has AVX2, and each pointer is to as much as is moved.
            unsafe {
                asm!(
                    "vmovdqu ymm9, [{from}]",
                    "mov byte ptr [{phase}], {LOADED}",
                    "2: cmp byte ptr [{phase}], {WANTED}",
                    "jne 2b",
                    "vpaddq ymm9, ymm9, ymm9",
                    "vmovdqu [{to}], ymm9",
                    from = in(reg) VECTOR.as_ptr(),
                    to = in(reg) doubled.as_mut_ptr(),
                    phase = in(reg) VECTOR_PHASE.as_ptr(),
                    LOADED = const LOADED,
                    WANTED = const WANTED,
                    out("xmm9") _,
                );
            }
            doubled == VECTOR.map(|lane| 2 * lane)
        }));
        while VECTOR_PHASE.load(Ordering::SeqCst) != LOADED {
            thread::yield_now();
        }
        Ok(())
    }

    /// Waits for the threads, and returns how many ended well.
    pub fn join(&mut self) -> usize {
        VECTOR_PHASE.store(WANTED, Ordering::SeqCst);
        self.threads.drain(..).filter_map(|thread| thread.join().ok()).filter(|&ok| ok).count()
    }
}
