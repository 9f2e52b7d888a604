//! Kernel performance events: `perf_event_open` and its ring buffers.

mod ring;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::{ioctls, perf_event_open};
pub use ring::{Cursor, Record, Ring};

/// What to count or sample.
pub type Attr = abi::perf_event_attr;

/// An open event. Closing it also removes the copies that threads inherited from it.
#[derive(Debug)]
pub struct Event(OwnedFd);

impl Event {
    /// Opens an event on a thread (0: the caller, -1: every one) and a CPU (-1: every one).
    pub fn open(attr: &Attr, pid: i32, cpu: i32) -> io::Result<Self> {
        Self::open_in_group(attr, pid, cpu, None)
    }

    /// Opens one that counts only while the `leader` of its group is enabled too.
    pub fn open_in_group(
        attr: &Attr,
        pid: i32,
        cpu: i32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let group = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let mut attr = Attr { size: size_of::<Attr>() as u32, ..*attr };
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is valid for the size that it states.
        let descriptor = check(unsafe { perf_event_open(&mut attr, pid, cpu, group, flags) })?;
        // SAFETY: the kernel has just made this descriptor, so nobody else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    /// Enables or disables the event and its inherited copies.
    pub fn set_enabled(&self, on: bool) -> io::Result<()> {
        let ioctl = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: these requests take no pointer.
        check(unsafe { ioctl(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Starts a new period of this length. Inherited copies keep theirs.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the request reads one `u64`, whose address the binding passes as a number.
        check(unsafe { ioctls::PERIOD(self.0.as_raw_fd(), &raw const period as u64) }).map(drop)
    }

    /// Sends the event's records to a ring of the same CPU and clock.
    pub fn set_output(&self, ring: &Ring) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, which `ring` keeps open.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_fd().as_raw_fd()) }).map(drop)
    }

    /// Attaches an eBPF program, which the event runs instead of writing records.
    pub fn run(&self, program: BorrowedFd) -> io::Result<()> {
        let program = program.as_raw_fd() as u32;
        // SAFETY: the request takes a descriptor, which is borrowed.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program) }).map(drop)
    }

    /// The id that the event's records, and those of its inherited copies, carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the request writes one `u64`.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    /// The count, then what `read_format` asked for, summed over the inherited copies; the rest is
    /// 0.
    pub fn read(&self) -> io::Result<[u64; 5]> {
        let mut bytes = [[0; 8]; 5];
        rustix::io::read(&self.0, bytes.as_flattened_mut())?;
        Ok(bytes.map(u64::from_ne_bytes))
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
