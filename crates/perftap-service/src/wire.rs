//! Messages on a stream: each a length and a body, perhaps with an open file.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Called each time the socket's timeout expires. An error aborts the message.
pub(crate) type OnTimeout<'a> = &'a mut dyn FnMut() -> Result<()>;

pub(crate) struct Wire {
    stream: UnixStream,
    max_length: usize,
    /// Received descriptors. `None` on the side that accepts none, where the kernel closes any
    /// sent.
    files: Option<Vec<OwnedFd>>,
}

impl Wire {
    /// The service's end, which trusts nothing.
    pub(crate) fn to_client(stream: UnixStream) -> Self {
        Self { stream, max_length: 1 << 20, files: None }
    }

    pub(crate) fn to_service(stream: UnixStream) -> Self {
        Self { stream, max_length: usize::MAX, files: Some(Vec::new()) }
    }

    pub(crate) fn send(
        &mut self,
        message: &impl Serialize,
        file: Option<BorrowedFd>,
        on_timeout: OnTimeout,
    ) -> Result<()> {
        self.send_bytes(&postcard::to_stdvec(message)?, file, on_timeout)
    }

    pub(crate) fn send_bytes(
        &mut self,
        body: &[u8],
        file: Option<BorrowedFd>,
        on_timeout: OnTimeout,
    ) -> Result<()> {
        let length = u32::try_from(body.len())?.to_le_bytes();
        let (mut parts, mut files) = ([&length[..], body].map(IoSlice::new), file.as_slice());
        let mut rest = &mut parts[..];
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !files.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(files));
            }
            match sendmsg(&self.stream, rest, &mut control, SendFlags::NOSIGNAL) {
                Ok(sent) => {
                    IoSlice::advance_slices(&mut rest, sent);
                    files = &[];
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
            if !rest.is_empty() {
                on_timeout()?;
            }
        }
        Ok(())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self, on_timeout: OnTimeout) -> Result<T> {
        let mut body = Vec::new();
        self.receive_bytes(&mut body, on_timeout)?;
        Ok(postcard::from_bytes(&body)?)
    }

    pub(crate) fn receive_bytes(
        &mut self,
        body: &mut Vec<u8>,
        on_timeout: OnTimeout,
    ) -> Result<()> {
        let mut length = [0; 4];
        self.fill(&mut length, on_timeout)?;
        let length = u32::from_le_bytes(length) as usize;
        ensure!(length <= self.max_length, "a request of {length} bytes is too long");
        body.resize(length, 0);
        self.fill(body, on_timeout)
    }

    /// The file that came with the last message.
    pub(crate) fn take_file(&mut self) -> Option<OwnedFd> {
        self.files.as_mut()?.pop()
    }

    fn fill(&mut self, mut rest: &mut [u8], on_timeout: OnTimeout) -> Result<()> {
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let room = if self.files.is_some() { space.len() } else { 0 };
            let mut control = RecvAncillaryBuffer::new(&mut space[..room]);
            let parts = &mut [IoSliceMut::new(rest)];
            match recvmsg(&self.stream, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(got) if got.bytes == 0 => {
                    return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
                }
                Ok(got) => rest = &mut rest[got.bytes..],
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(io::Error::from(error).into()),
            }
            for message in control.drain() {
                if let (RecvAncillaryMessage::ScmRights(files), Some(all)) =
                    (message, &mut self.files)
                {
                    all.extend(files);
                }
            }
            if !rest.is_empty() {
                on_timeout()?;
            }
        }
        Ok(())
    }
}
