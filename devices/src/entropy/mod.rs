//! The entropy device (virtio 1.2, section 5.4): the host's random numbers, on request.

mod device;
#[cfg(test)]
mod tests;

pub use device::Entropy;
