//! Messages with open files in them, over a packet socket.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use caged_launcher::packet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// Room for a whole console.
const MAX_LEN: usize = 96 << 10;

thread_local! {
    /// The descriptors of the message that is being encoded or decoded, in the order of its
    /// fields. Serde has no other way to give a field something that is not in the bytes.
    static BESIDE: RefCell<VecDeque<OwnedFd>> = RefCell::default();
}

/// An open file or socket in a message.
pub struct Passed(OwnedFd);

impl Passed {
    /// Each of `files`, in order.
    pub fn all(files: Vec<File>) -> Vec<Self> {
        files.into_iter().map(Self::from).collect()
    }

    /// As the kind of file that it is known to be.
    pub fn take<T: From<OwnedFd>>(self) -> T {
        self.0.into()
    }

    pub(crate) fn files(all: Vec<Self>) -> Vec<File> {
        all.into_iter().map(Self::take).collect()
    }
}

impl<T: Into<OwnedFd> + AsFd> From<T> for Passed {
    fn from(file: T) -> Self {
        Self(file.into())
    }
}

impl Serialize for Passed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let copy = self.0.try_clone().map_err(ser::Error::custom)?;
        BESIDE.with_borrow_mut(|beside| beside.push_back(copy));
        serializer.serialize_unit()
    }
}

impl<'de> Deserialize<'de> for Passed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <()>::deserialize(deserializer)?;
        let next = BESIDE.with_borrow_mut(VecDeque::pop_front);
        next.map(Self).ok_or_else(|| de::Error::custom("a descriptor is missing"))
    }
}

/// One end of a `SOCK_SEQPACKET` pair.
pub struct Channel(pub OwnedFd);

impl Channel {
    /// It never waits: the two ends take turns, so one that has no room has broken the rules.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let (bytes, beside) = (postcard::to_stdvec(message), BESIDE.take());
        let descriptors: Vec<_> = beside.iter().map(AsFd::as_fd).collect();
        packet::send(&self.0, &bytes.map_err(io::Error::other)?, &descriptors)
    }

    /// Fails with [`io::ErrorKind::UnexpectedEof`] if the other end has closed.
    pub fn receive<M: DeserializeOwned>(&self, patience: Option<Duration>) -> io::Result<M> {
        let began = Instant::now();
        let ready = retry_on_intr(|| {
            let left = patience.map(|patience| patience.saturating_sub(began.elapsed()));
            let left = left.map(|left| Timespec::try_from(left).unwrap_or_default());
            poll(&mut [PollFd::new(&self.0, PollFlags::IN)], left.as_ref())
        })?;
        if ready == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut bytes = vec![0; MAX_LEN];
        let (len, descriptors) = packet::receive(&self.0, &mut bytes)?;
        if len == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        BESIDE.set(descriptors.into());
        let (message, _unasked) = (postcard::from_bytes(&bytes[..len]), BESIDE.take());
        message.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;
    use crate::Answer;

    const AT_ONCE: Option<Duration> = Some(Duration::ZERO);

    fn pair() -> (Channel, Channel) {
        let (one, other) = packet::pair().unwrap();
        (Channel(one), Channel(other))
    }

    #[test]
    fn descriptors_arrive_in_their_own_fields() {
        let (sender, receiver) = pair();
        let [first, second] = ["first", "second"].map(|text| {
            let (reader, mut writer) = io::pipe().unwrap();
            writer.write_all(text.as_bytes()).unwrap();
            Passed::from(reader)
        });
        sender.send(&(first, 7u8, vec![second])).unwrap();

        let (first, number, mut rest): (Passed, u8, Vec<Passed>) = receiver.receive(None).unwrap();
        let read = |file: Passed| io::read_to_string(file.take::<File>()).unwrap();
        assert_eq!(
            (read(first), number, read(rest.remove(0))),
            ("first".into(), 7, "second".into())
        );
    }

    #[test]
    fn a_descriptor_that_was_not_asked_for_is_closed() {
        let (sender, receiver) = pair();
        let (mut reader, writer) = io::pipe().unwrap();
        sender.send(&(Answer::Outcome(Ok(())), Passed::from(writer))).unwrap();
        receiver.receive::<Answer>(None).unwrap();
        assert_eq!(reader.read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn silence_nonsense_a_flood_and_an_end_are_each_an_error() {
        let (sender, receiver) = pair();
        let failure = || receiver.receive::<Answer>(AT_ONCE).unwrap_err().kind();
        assert_eq!(failure(), io::ErrorKind::TimedOut);
        sender.send(&(2u8, None::<String>, u64::MAX)).unwrap();
        assert_eq!(failure(), io::ErrorKind::InvalidData);
        sender.send(&(2u8, None::<String>, vec![0u8; MAX_LEN])).unwrap();
        assert_eq!(failure(), io::ErrorKind::InvalidData);
        drop(sender);
        assert_eq!(failure(), io::ErrorKind::UnexpectedEof);

        let (sender, _deaf) = pair();
        let refused = (0..100_000).find_map(|_| sender.send(&0u8).err());
        assert_eq!(refused.unwrap().kind(), io::ErrorKind::WouldBlock);
    }
}
