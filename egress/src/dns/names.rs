//! The address that stands for each name that the guest has looked up.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use crate::Host;

/// Names get the addresses of 198.18.0.0/16, which is set aside for tests and never routed.
const POOL: [u8; 2] = [198, 18];

/// The most names remembered. A forgotten name's address stays unused for three times as long.
const MAX_NAMES: u16 = 16_384;

#[derive(Default)]
pub struct Names {
    numbers: HashMap<String, u16>,
    names: HashMap<u16, String>,
    last: u16,
}

impl Names {
    pub fn address_of(&mut self, name: &str) -> Ipv4Addr {
        let number = self.numbers.get(name).copied().unwrap_or_else(|| self.add(name));
        let [high, low] = number.to_be_bytes();
        Ipv4Addr::new(POOL[0], POOL[1], high, low)
    }

    /// What the guest means by `address`.
    pub fn host_at(&self, address: Ipv4Addr) -> Host {
        let [a, b, high, low] = address.octets();
        let name = self.names.get(&u16::from_be_bytes([high, low])).filter(|_| [a, b] == POOL);
        name.map_or(Host::Address(address.into()), |name| Host::Name(name.clone()))
    }

    fn add(&mut self, name: &str) -> u16 {
        self.last = self.last.wrapping_add(1);
        if let Some(oldest) = self.names.remove(&self.last.wrapping_sub(MAX_NAMES)) {
            self.numbers.remove(&oldest);
        }
        self.numbers.insert(name.to_owned(), self.last);
        self.names.insert(self.last, name.to_owned());
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_names_take_bounded_memory_and_never_share_an_address() {
        let mut names = Names::default();
        let first = names.address_of("first.test");
        assert_eq!(names.address_of("first.test"), first);
        for n in 0..70_000 {
            let address = names.address_of(&format!("{n}.test"));
            assert_eq!(names.host_at(address), Host::Name(format!("{n}.test")));
        }
        assert_eq!([names.names.len(), names.numbers.len()], [usize::from(MAX_NAMES); 2]);
        assert_ne!(names.host_at(first), Host::Name("first.test".into()));
    }
}
