//! The listening end of a seccomp filter.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

/// A system call that waits for an answer.
pub struct Call {
    id: u64,
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// The kernel carries the call out, with the caller's own rights.
    Proceed,
    /// The call has been carried out, with this result.
    Value(i64),
    Fail(Errno),
}

/// Has the kernel switch straight between caller and listener, which Linux 6.6 and later can.
pub fn prefer_quick_answers(listener: BorrowedFd<'_>) {
    // SAFETY: this request takes a number, not a pointer.
    unsafe {
        libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
            1_usize,
        )
    };
}

pub fn receive(listener: BorrowedFd<'_>) -> io::Result<Call> {
    // SAFETY: the structure is plain numbers, which the kernel wants zeroed, and fills in.
    let call = unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        if libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut call,
        ) != 0
        {
            return Err(io::Error::last_os_error());
        }
        call
    };
    Ok(Call {
        id: call.id,
        thread: call.pid,
        number: call.data.nr.into(),
        arguments: call.data.args,
    })
}

impl Call {
    /// Whether the caller still waits, so that what was read under its id was really its own.
    pub fn is_waiting(&self, listener: BorrowedFd<'_>) -> bool {
        // SAFETY: the kernel only reads the id.
        unsafe {
            libc::ioctl(
                listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &raw const self.id,
            ) == 0
        }
    }

    /// Gives the caller a copy of `file` as the call's result.
    ///
    /// `in_one_step` is quicker, but the caller then runs on before the supervisor's own copy is
    /// closed, and until then the file is too busy to be executed.
    pub fn answer_with(
        self,
        listener: BorrowedFd<'_>,
        file: OwnedFd,
        close_on_exec: bool,
        in_one_step: bool,
    ) {
        let request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: u32::from(in_one_step) * libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: u32::from(close_on_exec) * libc::O_CLOEXEC as u32,
        };
        // SAFETY: the structure is the one that this request takes, and the kernel only reads it.
        let number = unsafe {
            libc::ioctl(
                listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        };
        let error = Errno::from_io_error(&io::Error::last_os_error());
        drop(file);
        match number {
            ..0 => self.answer(listener, Answer::Fail(error.unwrap_or(Errno::IO))),
            _ if in_one_step => {}
            _ => self.answer(listener, Answer::Value(number.into())),
        }
    }

    /// A caller that was killed meanwhile needs no answer.
    pub fn answer(self, listener: BorrowedFd<'_>, answer: Answer) {
        let (val, error, flags) = match answer {
            Answer::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Value(value) => (value, 0, 0),
            Answer::Fail(error) => (0, -error.raw_os_error(), 0),
        };
        let mut reply = libc::seccomp_notif_resp {
            id: self.id,
            val,
            error,
            flags,
        };
        // SAFETY: the structure is the one that this request takes.
        unsafe {
            libc::ioctl(
                listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut reply,
            )
        };
    }
}

#[cfg(test)]
impl Call {
    pub fn made_up(number: libc::c_long, arguments: [u64; 6]) -> Self {
        Self {
            id: 0,
            thread: std::process::id(),
            number,
            arguments,
        }
    }
}
