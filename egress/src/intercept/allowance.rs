//! Bounds what one guest can make the proxy hold.

use std::cell::Cell;
use std::rc::Rc;

/// A number of things, or of bytes, that may be held at once.
pub struct Allowance(Rc<Cell<usize>>);

/// A part of an allowance, until it is dropped.
pub struct Share {
    left: Rc<Cell<usize>>,
    size: usize,
}

impl Allowance {
    pub fn new(size: usize) -> Self {
        Self(Rc::new(Cell::new(size)))
    }

    /// Nobody waits for a share, since those who hold one might be waiting for more.
    pub fn take(&self, size: usize) -> Option<Share> {
        let mut share = Share { left: Rc::clone(&self.0), size: 0 };
        share.grow(size).map(|()| share)
    }
}

impl Share {
    pub fn grow(&mut self, size: usize) -> Option<()> {
        self.left.set(self.left.get().checked_sub(size)?);
        self.size += size;
        Some(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.left.set(self.left.get() + self.size);
    }
}
