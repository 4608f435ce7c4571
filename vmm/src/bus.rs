//! Routes the port and memory accesses that KVM does not handle itself.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use caged_devices::{Memory, Transport, WINDOW_SIZE};
use vm_memory::Bytes;

use crate::console::Console;
use crate::{Exit, layout};

const COM1: u16 = 0x3f8;
const CMOS_DATA: u16 = 0x71;
const I8042_COMMAND: u16 = 0x64;
const I8042_RESET: u8 = 0xfe;
/// Always ready for a command, so a reboot does not wait. Never out of data, so a keyboard driver
/// gives up at once.
const I8042_STATUS: u8 = 0x01;
/// With `reboot=panic_warm`, Linux leaves this in the BIOS's reboot word only after a panic.
const WARM_REBOOT: u16 = 0x1234;
const NOTHING_THERE: u8 = 0xff;

pub(crate) struct Bus {
    pub(crate) console: Console,
    /// In the order of [`layout::virtio_slots`].
    pub(crate) virtio: Vec<Transport>,
    pub(crate) memory: Memory,
}

impl Bus {
    pub(crate) fn read_port(&self, port: u16, data: &mut [u8]) {
        data.fill(match (port, serial_register(port)) {
            (_, Some(register)) => self.console.read(register),
            (I8042_COMMAND, _) => I8042_STATUS,
            // All ones would say that the clock is updating, and Linux would wait for it.
            (CMOS_DATA, _) => 0,
            _ => NOTHING_THERE,
        });
    }

    pub(crate) fn write_port(&self, port: u16, data: &[u8]) -> Result<(), Exit> {
        if let Some(register) = serial_register(port) {
            data.iter().for_each(|&byte| self.console.write(register, byte));
        } else if (port, data) == (I8042_COMMAND, &[I8042_RESET]) {
            return Err(match self.memory.read_obj(layout::REBOOT_MODE) {
                Ok(WARM_REBOOT) => Exit::Panic,
                _ => Exit::Reboot,
            });
        }
        Ok(())
    }

    pub(crate) fn read_memory(&self, address: u64, data: &mut [u8]) {
        match self.transport_at(address) {
            Some((transport, offset)) => transport.read(offset, data),
            None => data.fill(NOTHING_THERE),
        }
    }

    pub(crate) fn write_memory(&self, address: u64, data: &[u8]) -> Result<(), Exit> {
        let Some((transport, offset)) = self.transport_at(address) else { return Ok(()) };
        transport.write(offset, data).map_err(|fault| Exit::from_fault(&fault))
    }

    fn transport_at(&self, address: u64) -> Option<(&Transport, u64)> {
        let offset = address.checked_sub(layout::VIRTIO_WINDOWS)?;
        let transport = self.virtio.get(usize::try_from(offset / WINDOW_SIZE).ok()?)?;
        Some((transport, offset % WINDOW_SIZE))
    }
}

fn serial_register(port: u16) -> Option<u8> {
    u8::try_from(port.checked_sub(COM1)?).ok().filter(|&register| register < 8)
}
