//! The io_uring driver: one system call starts and finishes many sends and receives.
//!
//! A socket has at most one receive in flight, for one pooled buffer. Input beyond that buffer, or
//! that found the pool empty, is read by the table's round-robin. Unlike a multishot receive, this
//! lets no sender take the whole pool, and moves bulk data in large pieces.
//!
//! The kernel borrows the pool and each send's bytes. A slot, with its descriptor and its bytes,
//! is therefore released only when nothing is in flight for it, and dropping the driver waits.
#![allow(unsafe_code)]

use std::io;
use std::mem::{self, ManuallyDrop};
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::buffer_pool::{self, BUFFER_BYTES, BufferPool};
use super::sockets::{Slot, Sockets};
use super::{Driver, Event, SENDS_PER_BURST, Token};
use crate::runtime::courtesy::Courtesy;
use crate::runtime::doorbell::Doorbell;

const SUBMISSION_ENTRIES: u32 = 512;
/// The kernel keeps completions that do not fit and delivers them later.
const COMPLETION_ENTRIES: u32 = 2048;
/// Recent kernels finish only a few dozen receives an entry, so a `wait` enters repeatedly.
const MAX_ENTRIES_PER_WAIT: usize = 32;
/// Keeps a timeout within what the kernel can add to its clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_BYTES_PER_SEND: usize = 1 << 30;
/// `IORING_RECVSEND_POLL_FIRST`: the socket is known to be empty, so do not try it first.
const POLL_FIRST: u16 = 1;

pub(super) struct UringDriver {
    ring: IoUring,
    pool: ManuallyDrop<BufferPool>,
    sockets: Sockets<InFlight>,
    /// Sockets that need a receive.
    unarmed: Vec<Slot>,
    /// Operations of closed sockets. Their cancellations are submitted before any completion is
    /// handled, so none can hit the next user of a slot.
    abandoned: Vec<Operation>,
    doorbell: Arc<Doorbell>,
    doorbell_armed: bool,
    wait_flags: EnterFlags,
    courtesy: Courtesy,
}

#[derive(Default)]
struct InFlight {
    receive: bool,
    send: bool,
    /// The slot is to be released once both are over.
    closed: bool,
}

impl InFlight {
    fn any(&self) -> bool {
        self.receive || self.send
    }
}

#[derive(Clone, Copy)]
enum Operation {
    Receive(Slot),
    Send(Slot),
    Cancel,
    Doorbell,
}

impl Operation {
    fn user_data(self) -> u64 {
        match self {
            Self::Receive(slot) => (slot as u64) << 2,
            Self::Send(slot) => (slot as u64) << 2 | 1,
            Self::Cancel => 2,
            Self::Doorbell => 3,
        }
    }

    fn from_user_data(data: u64) -> Self {
        let slot = (data >> 2) as Slot;
        match data & 3 {
            0 => Self::Receive(slot),
            1 => Self::Send(slot),
            2 => Self::Cancel,
            _ => Self::Doorbell,
        }
    }
}

impl UringDriver {
    /// Fails unless the host allows all three io_uring system calls. Deferred task work (Linux 6.1)
    /// is the newest feature that we need, so a ring that has it has the rest.
    pub fn new(doorbell: Arc<Doorbell>) -> io::Result<Self> {
        let in_call = |name| move |e: io::Error| io::Error::new(e.kind(), format!("{name}: {e}"));
        let ring: IoUring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)
            .map_err(in_call("io_uring_setup"))?;
        // SAFETY: our `Drop` frees the pool only once no receive is in flight.
        let pool = unsafe { BufferPool::register(&ring) }.map_err(in_call("io_uring_register"))?;
        // Without this flag, monitoring shows an idle loop as waiting for a disk.
        let mut wait_flags = EnterFlags::empty();
        wait_flags.set(EnterFlags::NO_IOWAIT, ring.params().is_feature_no_iowait());
        let mut driver = Self {
            ring,
            pool: ManuallyDrop::new(pool),
            sockets: Sockets::new(),
            unarmed: Vec::new(),
            abandoned: Vec::new(),
            doorbell,
            doorbell_armed: false,
            wait_flags,
            courtesy: Courtesy::default(),
        };
        driver.arm_doorbell()?;
        driver.enter(Duration::ZERO).map_err(in_call("io_uring_enter"))?;
        Ok(driver)
    }

    /// # Safety
    ///
    /// Whatever `entry` refers to must stay valid until its completion is handled.
    unsafe fn push(&mut self, operation: Operation, entry: squeue::Entry) -> io::Result<()> {
        if self.ring.submission().is_full() {
            self.enter(Duration::ZERO)?;
        }
        let entry = entry.user_data(operation.user_data());
        // SAFETY: the caller's promise.
        unsafe { self.ring.submission().push(&entry) }.map_err(io::Error::other)
    }

    fn arm_doorbell(&mut self) -> io::Result<()> {
        if !mem::replace(&mut self.doorbell_armed, true) {
            let fd = Fd(self.doorbell.as_fd().as_raw_fd());
            let entry = opcode::PollAdd::new(fd, libc::POLLIN as u32).multi(true).build();
            // SAFETY: a poll borrows no memory, and we keep the doorbell open.
            unsafe { self.push(Operation::Doorbell, entry) }?;
        }
        Ok(())
    }

    fn push_cancellations(&mut self) -> io::Result<()> {
        while let Some(operation) = self.abandoned.pop() {
            let entry = opcode::AsyncCancel::new(operation.user_data()).build();
            // SAFETY: a cancellation borrows nothing.
            unsafe { self.push(Operation::Cancel, entry) }?;
        }
        Ok(())
    }

    fn push_sends(&mut self) -> io::Result<()> {
        while let Some(slot) = self.sockets.writable.pop_front() {
            let Some(socket) = self.sockets.slots.get_mut(slot) else { continue };
            let Some(bytes) = socket.unwritten().filter(|_| !socket.kernel.send) else { continue };
            let length = bytes.len().min(MAX_BYTES_PER_SEND) as u32;
            let entry = opcode::Send::new(Fd(socket.stream.as_raw_fd()), bytes.as_ptr(), length)
                .flags(libc::MSG_NOSIGNAL)
                .build();
            socket.kernel.send = true;
            // SAFETY: the bytes are on the heap and leave the slot only when this send's completion
            // is handled. The flag just set keeps the slot until then.
            unsafe { self.push(Operation::Send(slot), entry) }?;
            if self.ring.submission().len() >= SENDS_PER_BURST {
                self.enter(Duration::ZERO)?;
                self.courtesy.give_way();
            }
        }
        Ok(())
    }

    fn push_receives(&mut self) -> io::Result<()> {
        while let Some(slot) = self.unarmed.pop() {
            let Some(socket) = self.sockets.slots.get_mut(slot) else { continue };
            if socket.kernel.receive || !socket.awaits_input() || socket.pause_if_unwanted() {
                continue;
            }
            let fd = Fd(socket.stream.as_raw_fd());
            let entry = opcode::Recv::new(fd, std::ptr::null_mut(), BUFFER_BYTES as u32)
                .buf_group(buffer_pool::GROUP)
                .ioprio(POLL_FIRST)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT);
            socket.kernel.receive = true;
            // SAFETY: the flag just set keeps the descriptor and the pool until the completion.
            unsafe { self.push(Operation::Receive(slot), entry) }?;
        }
        Ok(())
    }

    /// Whether entering the kernel would start or finish anything.
    fn kernel_has_work(&mut self) -> bool {
        let queue = self.ring.submission();
        !queue.is_empty() || queue.taskrun() || queue.cq_overflow()
    }

    /// Submits what was pushed, and waits up to `timeout` for one completion.
    fn enter(&mut self, timeout: Duration) -> io::Result<()> {
        let outcome = if !timeout.is_zero() {
            let timeout = Timespec::from(timeout.min(MAX_TIMEOUT));
            let arguments = SubmitArgs::new().timespec(&timeout);
            self.ring.submitter().submit_with_args_and_flags(1, &arguments, self.wait_flags)
        } else if self.kernel_has_work() {
            self.ring.submit()
        } else {
            return Ok(());
        };
        match outcome.as_ref().map_err(io::Error::raw_os_error) {
            // Out of time, interrupted, or short of room until completions have been handled.
            Err(Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)) => Ok(()),
            _ => outcome.map(drop),
        }
    }

    fn handle_completions(&mut self, on_event: &mut impl FnMut(Event<'_>)) {
        loop {
            let Some(completion) = self.ring.completion().next() else { return };
            match Operation::from_user_data(completion.user_data()) {
                Operation::Receive(slot) => self.finish_receive(slot, &completion, on_event),
                Operation::Send(slot) => self.finish_send(slot, completion.result(), on_event),
                Operation::Doorbell => self.doorbell_armed = cqueue::more(completion.flags()),
                Operation::Cancel => {}
            }
        }
    }

    fn finish_receive(
        &mut self,
        slot: Slot,
        completion: &cqueue::Entry,
        on_event: &mut impl FnMut(Event<'_>),
    ) {
        let socket = &mut self.sockets.slots[slot];
        socket.kernel.receive = false;
        let result = completion.result();
        let read_directly = matches!(-result, libc::ENOBUFS | libc::EAGAIN | libc::EINTR);
        let report = |bytes: &[u8]| match result {
            0.. => socket.report_input(bytes, on_event),
            _ if read_directly => {}
            _ => socket.fail(on_event),
        };
        // SAFETY: this is a receive's completion, just taken off our ring.
        unsafe { self.pool.consume(completion, report) };
        if socket.kernel.closed {
            self.release_if_idle(slot);
        } else if read_directly || cqueue::sock_nonempty(completion.flags()) {
            self.sockets.queue_read(slot);
        } else {
            self.unarmed.push(slot);
        }
    }

    fn finish_send(&mut self, slot: Slot, result: i32, on_event: &mut impl FnMut(Event<'_>)) {
        let socket = &mut self.sockets.slots[slot];
        socket.kernel.send = false;
        match result {
            0.. => {
                socket.advance_output(result as usize);
                socket.report_if_sent(on_event);
            }
            _ if matches!(-result, libc::EAGAIN | libc::EINTR) => {}
            _ => socket.fail(on_event),
        }
        if socket.kernel.closed {
            self.release_if_idle(slot);
        } else if socket.unwritten().is_some() {
            self.sockets.writable.push_back(slot);
        }
    }

    fn release_if_idle(&mut self, slot: Slot) {
        if !self.sockets.slots[slot].kernel.any() {
            self.sockets.release(slot);
        }
    }

    fn abandon_operations(&mut self, slot: Slot) {
        let in_flight = &self.sockets.slots[slot].kernel;
        self.abandoned.extend(in_flight.receive.then_some(Operation::Receive(slot)));
        self.abandoned.extend(in_flight.send.then_some(Operation::Send(slot)));
    }

    /// Cancels every send and receive, and tells whether the kernel has let go of our memory.
    fn quiesce(&mut self) -> io::Result<bool> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let slots: Vec<Slot> = self.sockets.slots.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.abandon_operations(slot));
        self.push_cancellations()?;
        let start = std::time::Instant::now();
        while self.sockets.slots.iter().any(|(_, socket)| socket.kernel.any()) {
            let Some(timeout) = PATIENCE.checked_sub(start.elapsed()) else { return Ok(false) };
            self.enter(timeout)?;
            self.handle_completions(&mut |_| {});
        }
        Ok(true)
    }
}

impl Driver for UringDriver {
    fn add(&mut self, token: Token, stream: TcpStream) -> io::Result<()> {
        self.sockets.add(token, stream, |slot, _| {
            self.unarmed.push(slot);
            Ok(())
        })
    }

    fn set_receiving(&mut self, token: Token, on: bool) {
        self.sockets.set_receiving(token, on);
    }

    fn send(&mut self, token: Token, bytes: Vec<u8>) {
        self.sockets.queue_send(token, bytes);
    }

    fn close(&mut self, token: Token) {
        let Some(slot) = self.sockets.close(token) else { return };
        self.sockets.slots[slot].kernel.closed = true;
        self.abandon_operations(slot);
        self.release_if_idle(slot);
    }

    fn submit(&mut self) -> io::Result<()> {
        if self.sockets.writable.is_empty() {
            return Ok(());
        }
        self.push_sends()?;
        self.enter(Duration::ZERO)
    }

    fn wait(&mut self, timeout: Duration, mut on_event: impl FnMut(Event<'_>)) -> io::Result<()> {
        self.push_sends()?;
        self.push_cancellations()?;
        self.push_receives()?;
        self.arm_doorbell()?;
        let mut timeout = self.sockets.prepare_to_block(timeout);
        for _ in 0..MAX_ENTRIES_PER_WAIT {
            self.enter(mem::take(&mut timeout))?;
            self.handle_completions(&mut on_event);
            if !self.kernel_has_work() {
                break;
            }
        }
        self.sockets.read_round(&mut on_event, |slot, _| {
            self.unarmed.push(slot);
            true
        });
        Ok(())
    }
}

impl Drop for UringDriver {
    fn drop(&mut self) {
        if self.quiesce().unwrap_or(false) {
            // SAFETY: no receive is in flight, and nothing uses the pool after this.
            unsafe { ManuallyDrop::drop(&mut self.pool) };
        } else {
            // Leaking is the only sound choice while the kernel may still use the memory.
            mem::forget(mem::take(&mut self.sockets.slots));
        }
    }
}
