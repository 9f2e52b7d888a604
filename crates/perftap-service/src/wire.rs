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

/// Called each time that the socket's timeout passes. An error gives up the message.
pub(crate) type Patience<'a> = &'a mut dyn FnMut() -> Result<()>;

pub(crate) struct Wire {
    stream: UnixStream,
    longest: usize,
    /// `None` at the end that takes no files, where the kernel closes any that are sent.
    files: Option<Vec<OwnedFd>>,
}

impl Wire {
    /// The service's end, which trusts nothing.
    pub(crate) fn to_client(stream: UnixStream) -> Self {
        Self { stream, longest: 1 << 20, files: None }
    }

    pub(crate) fn to_service(stream: UnixStream) -> Self {
        Self { stream, longest: usize::MAX, files: Some(Vec::new()) }
    }

    pub(crate) fn send(
        &mut self,
        message: &impl Serialize,
        file: Option<BorrowedFd>,
        patience: Patience,
    ) -> Result<()> {
        self.send_bytes(&postcard::to_stdvec(message)?, file, patience)
    }

    pub(crate) fn send_bytes(
        &mut self,
        body: &[u8],
        file: Option<BorrowedFd>,
        patience: Patience,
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
                patience()?;
            }
        }
        Ok(())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self, patience: Patience) -> Result<T> {
        let mut body = Vec::new();
        self.receive_bytes(&mut body, patience)?;
        Ok(postcard::from_bytes(&body)?)
    }

    pub(crate) fn receive_bytes(&mut self, body: &mut Vec<u8>, patience: Patience) -> Result<()> {
        let mut length = [0; 4];
        self.fill(&mut length, patience)?;
        let length = u32::from_le_bytes(length) as usize;
        ensure!(length <= self.longest, "a request of {length} bytes is too long");
        body.resize(length, 0);
        self.fill(body, patience)
    }

    /// The file that came with the last message.
    pub(crate) fn take_file(&mut self) -> Option<OwnedFd> {
        self.files.as_mut()?.pop()
    }

    fn fill(&mut self, mut rest: &mut [u8], patience: Patience) -> Result<()> {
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
                patience()?;
            }
        }
        Ok(())
    }
}
