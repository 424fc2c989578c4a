//! One thread's connection to the supervisor.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::io::{AsRawFd, IntoRawFd};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::LazyLock;

use nirscope_wire::{Event, SOCKET_VARIABLE};

const FLUSH_SIZE: usize = 128 << 10;

static SUPERVISOR: LazyLock<Option<SocketAddr>> = LazyLock::new(|| {
    SocketAddr::from_abstract_name(std::env::var_os(SOCKET_VARIABLE)?.as_bytes()).ok()
});

/// Only [`Link::send`] and [`Link::ask`] allocate; a signal handler may call the rest.
#[derive(Default)]
pub struct Link {
    socket: Option<Socket>,
    pending: Vec<u8>,
}

/// The application may close our descriptor and reuse its number, so we check whose it is.
struct Socket {
    descriptor: i32,
    inode: Option<u64>,
}

pub fn is_supervised() -> bool {
    SUPERVISOR.is_some()
}

impl Link {
    pub fn send(&mut self, event: &Event) {
        event.append(&mut self.pending);
        if self.pending.len() >= FLUSH_SIZE {
            self.flush();
        }
    }

    /// Sends an event and waits until the supervisor has dealt with it.
    pub fn ask(&mut self, event: &Event) {
        self.send(event);
        self.finish(&[]);
    }

    pub fn flush(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        self.connect();
        self.socket.iter().for_each(|socket| socket.write(&self.pending));
        self.pending.clear();
    }

    /// Sends what is pending and then `last`, and waits for the supervisor's answer or its death.
    pub fn finish(&mut self, last: &[u8]) {
        self.flush();
        self.connect();
        if let Some(socket) = &self.socket {
            socket.write(last);
            // SAFETY: reads one byte into a one-byte buffer.
            retry(|| unsafe { libc::read(socket.descriptor, [0u8].as_mut_ptr().cast(), 1) });
        }
    }

    fn connect(&mut self) {
        if self.socket.as_ref().is_some_and(Socket::is_ours) {
            return;
        }
        self.socket = SUPERVISOR
            .as_ref()
            .and_then(|address| UnixStream::connect_addr(address).ok())
            .map(|stream| {
                allow_reading(&stream);
                let descriptor = stream.into_raw_fd();
                let socket = Socket { descriptor, inode: inode(descriptor) };
                // SAFETY: no preconditions.
                let hello = Event::Hello { thread: unsafe { libc::gettid() } };
                socket.write(hello.write(&mut [0; 16]).unwrap_or_default());
                socket
            });
    }
}

impl Socket {
    fn is_ours(&self) -> bool {
        inode(self.descriptor) == self.inode
    }

    fn write(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            // SAFETY: the pointer and length are a slice's.
            let send = || unsafe {
                libc::send(self.descriptor, bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL)
            };
            let Some(sent) = retry(send) else { return };
            bytes = &bytes[sent..];
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: we own the descriptor.
            unsafe { libc::close(self.descriptor) };
        }
    }
}

fn retry(mut call: impl FnMut() -> isize) -> Option<usize> {
    loop {
        match usize::try_from(call()) {
            Err(_) if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            result => return result.ok(),
        }
    }
}

fn inode(descriptor: i32) -> Option<u64> {
    // SAFETY: all zeros is a valid `stat`, and `fstat` only writes to it.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status.st_ino)
    }
}

/// Under Yama, only a process's ancestors may read its memory, and a daemon has left us as one.
fn allow_reading(supervisor: &UnixStream) {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the buffer has the size given, and PR_SET_PTRACER takes a process id.
    unsafe {
        libc::getsockopt(
            supervisor.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        );
        libc::prctl(libc::PR_SET_PTRACER, peer.pid as libc::c_ulong);
    }
}
