//! Serves a connection's requests, in order.
//!
//! A write goes to the replica at once. A read is answered here, when all before it have been. If
//! a write follows such a waiting read, the read goes to the replica too, which runs it in its
//! place; holding the write back would cost a commit round for every read in a pipeline.

use std::time::Duration;

use super::connection::{Connection, Input, Phase};
use super::local_sessions::creates_ephemeral;
use super::watches::Kinds;
use super::{Common, Halt, Settings};
use crate::message::{Route, SocketId};
use crate::proto::{
    BadLength, ErrorCode, EventType, Malformed, OpCode, PING_XID, Put, Read, Reader, Request,
    RequestHeader, SetWatches, WatchEvent, WatchRequest, Write, Zxid, path_of, put_error_reply,
    put_reply, split_frame,
};
use crate::state::{Attachment, Caller, Intent, State};
use crate::tree::Lookahead;

/// One connection's share of a turn, which also bounds how long the read lock is held.
const REQUESTS_PER_TURN: u32 = 1024;
const REPLY_BYTES_PER_TURN: usize = 256 * 1024;
/// Charged for each reply that the replica will make, beyond any data in it.
const REPLY_BYTES: usize = 128;
/// Some clients restore all their watches in one request. Refused, they would reconnect for ever.
pub(super) const MAX_SET_WATCHES_BYTES: usize = 8 << 20;

/// One pass over one connection's input.
struct Pass<'a> {
    common: &'a mut Common,
    id: SocketId,
    connection: &'a mut Connection,
    attachment: Attachment,
    state: &'a State,
    taken: u32,
    answered: u32,
}

impl Common {
    pub(super) fn serve(
        &mut self,
        id: SocketId,
        connection: &mut Connection,
        state: &State,
    ) -> Halt {
        let Some((attachment, _)) = connection.session else { return Halt::Done };
        if self.is_stopping {
            return Halt::Done;
        }
        let mut input = std::mem::take(&mut connection.input);
        connection.writer(&mut self.pool);
        let mut pass =
            Pass { common: self, id, connection, attachment, state, taken: 0, answered: 0 };
        let start = input.handled;
        let halt = pass.run(&mut input);
        let Pass { taken, answered, .. } = pass;
        if taken > 0 {
            self.totals.input_bytes -= std::mem::take(&mut input.reserved);
            self.count_requests(connection, taken);
            self.count_replies(connection, answered, Duration::ZERO, state.zxid());
            self.answered_at_once += answered;
            if let Some(sampler) = &mut self.sampler {
                sampler.look_at(&input.buffer[start..input.handled], &mut self.random);
            }
        }
        connection.input = input;
        halt
    }
}

impl Pass<'_> {
    fn run(&mut self, input: &mut Input) -> Halt {
        if self.defer_reads(input) {
            return Halt::ForClient;
        }
        let limit = self.common.settings.max_request_bytes;
        let output_limit = self.connection.output.len() + REPLY_BYTES_PER_TURN;
        let mut lookahead = Lookahead::new(paths_to_read(&input.buffer[input.handled..], limit));
        while self.taken < REQUESTS_PER_TURN && self.connection.output.len() < output_limit {
            let pending = &input.buffer[input.handled..];
            let split = split_frame(pending, limit).or_else(|error| split_watches(pending, error));
            let frame = match split {
                Ok(Some(frame)) => frame,
                Ok(None) => return Halt::ForInput,
                Err(error) => {
                    let path = path_hint(input.pending());
                    return Halt::Refused(format!("its {error}{path}; jute.maxbuffer is {limit}"));
                }
            };
            if self.connection.unsent_bytes() >= self.common.settings.limits.output_bytes {
                return Halt::ForClient;
            }
            lookahead.step(self.state.tree());
            let mut reader = Reader::new(frame);
            let Ok(header) = reader.read::<RequestHeader>() else {
                return Halt::Refused("it sent a frame too short for a request".into());
            };
            let end = input.handled + 4 + frame.len();
            let taken = match Request::decode(header.opcode, &mut reader) {
                _ if self.connection.is_barred => self.authenticate(header, frame),
                Ok(Request::Read(read)) if self.connection.outstanding == 0 => {
                    self.read(header.xid, &read)
                }
                Ok(Request::Write(Write::CloseSession)) => self.close_session(frame),
                Ok(Request::Write(_) | Request::Sync { .. }) if self.common.is_read_only => {
                    self.refuse_write(header.xid);
                    Ok(())
                }
                Ok(Request::Write(write)) => self.write(frame, &write),
                Ok(Request::Sync { .. }) => {
                    self.common.submission.has_sync = true;
                    self.submit(Route::Local, frame, frame.len())
                }
                Ok(Request::Read(read)) => {
                    let is_write_next;
                    (input.reads_until, is_write_next) =
                        skip_reads(&input.buffer, input.reads_until.max(end), limit);
                    if !is_write_next {
                        return Halt::ForReplica;
                    }
                    // A write in flight may yet make the node as large as itself.
                    let reply = self.state.estimate_reply(&read).max(self.connection.largest_write);
                    self.submit(Route::Local, frame, reply)
                }
                _ if self.connection.outstanding > 0 => Err(Halt::ForReplica),
                _ if is_login(header) => self.authenticate(header, frame),
                request => {
                    self.answer_other(header.xid, request);
                    Ok(())
                }
            };
            if let Err(halt) = taken {
                return halt;
            }
            input.handled = end;
            self.taken += 1;
            self.connection.latest.opcode = header.opcode;
            if header.xid >= 0 {
                self.connection.latest.xid = header.xid;
            }
            if self.connection.phase != Phase::Open {
                return Halt::Done;
            }
        }
        Halt::ForOthers
    }

    /// Replies that are made long before they can be sent only push each other out of the cache.
    /// Nobody can tell that reads wait, as long as they hold up nothing else that the client sends.
    fn defer_reads(&mut self, input: &mut Input) -> bool {
        let Settings { limits, max_request_bytes, .. } = &self.common.settings;
        if self.connection.unsent_bytes() < REPLY_BYTES_PER_TURN
            || !(1..limits.input_bytes).contains(&input.pending().len())
        {
            return false;
        }
        let unseen = input.reads_until.max(input.handled);
        (input.reads_until, _) = skip_reads(&input.buffer, unseen, *max_request_bytes);
        if input.reads_until > unseen {
            self.connection.heard = self.common.now.uptime;
        }
        input.reads_until == input.buffer.len()
    }

    #[inline]
    fn read(&mut self, xid: i32, read: &Read<'_>) -> Result<(), Halt> {
        let Common { settings, totals, watches, listings, .. } = &mut *self.common;
        if totals.output_bytes >= settings.limits.total_output_bytes
            && self.connection.unsent_bytes() + self.state.estimate_reply(read)
                > settings.limits.small_bytes
        {
            return Err(Halt::ForFrontend);
        }
        let identities = self.connection.credentials.identities();
        let caller = Caller { session: self.attachment.session, identities };
        let start = self.connection.output.len();
        if let Some((kind, path)) =
            self.state.answer(caller, xid, read, listings, &mut self.connection.output)
        {
            watches.add(self.id, path, kind.into());
        }
        let len = self.connection.output.len() - start;
        // The client just drops the connection, and its user cannot tell why.
        if len > settings.max_request_bytes
            && let Read::GetChildren(listing) | Read::GetChildren2(listing) = read
            && self.common.may_complain()
        {
            tracing::warn!(
                "the children of {:?} take {len} bytes, which {} may refuse as over its jute.maxbuffer",
                String::from_utf8_lossy(listing.path),
                self.connection.address
            );
        }
        self.answered += 1;
        Ok(())
    }

    #[inline]
    fn write(&mut self, frame: &[u8], write: &Write<'_>) -> Result<(), Halt> {
        if self.attachment.is_local()
            && self.common.settings.upgrade_local_sessions
            && creates_ephemeral(write)
        {
            self.common.upgrade(self.id, self.connection);
            return Err(Halt::ForReplica);
        }
        self.submit(Route::Leader, frame, 0)?;
        self.connection.largest_write = self.connection.largest_write.max(frame.len());
        Ok(())
    }

    fn close_session(&mut self, frame: &[u8]) -> Result<(), Halt> {
        self.submit(
            if self.attachment.is_local() { Route::Local } else { Route::Leader },
            frame,
            0,
        )?;
        self.connection.phase = Phase::Finishing;
        Ok(())
    }

    fn refuse_write(&mut self, xid: i32) {
        self.answered += 1;
        put_error_reply(
            &mut self.connection.output,
            xid,
            self.state.zxid(),
            ErrorCode::NotReadOnly,
        );
    }

    #[inline]
    fn submit(&mut self, route: Route, request: &[u8], reply_bytes: usize) -> Result<(), Halt> {
        let (limits, totals) = (&self.common.settings.limits, &self.common.totals);
        let in_flight = self.connection.in_flight_bytes;
        if in_flight > 0 && in_flight + reply_bytes >= limits.in_flight_bytes {
            return Err(Halt::ForReplica);
        }
        let is_crowded = totals.in_flight_bytes >= limits.total_in_flight_bytes
            || (reply_bytes > 0 && totals.output_bytes >= limits.total_output_bytes);
        if is_crowded && in_flight + request.len() + reply_bytes > limits.small_bytes {
            return Err(Halt::ForFrontend);
        }
        let identities = self.connection.credentials.identities();
        let intent = Intent::Request { attachment: self.attachment, identities, request };
        let charge =
            self.common.submission.push(self.id, route, &intent, reply_bytes + REPLY_BYTES);
        self.common.charge(self.connection, charge);
        Ok(())
    }

    #[cold]
    fn authenticate(&mut self, header: RequestHeader, frame: &[u8]) -> Result<(), Halt> {
        let mut body = Reader::new(frame);
        let request = match body.read::<RequestHeader>() {
            Ok(_) if is_login(header) => Request::decode(header.opcode, &mut body),
            _ => Ok(Request::Unsupported),
        };
        self.common.authenticate(self.id, self.connection, header.xid, request)?;
        self.answered += 1;
        Ok(())
    }

    /// Answers what needs neither the leader nor a plain read.
    fn answer_other(&mut self, xid: i32, request: Result<Request<'_>, Malformed>) {
        self.answered += 1;
        let zxid = self.state.zxid();
        let Connection { output: out, phase, .. } = &mut *self.connection;
        match request {
            Ok(Request::Ping) => put_reply(out, PING_XID, zxid, |_| {}),
            Ok(Request::Watch(request)) => {
                if let Err(error) = self.watch(xid, request) {
                    put_error_reply(&mut self.connection.output, xid, zxid, error);
                }
            }
            Ok(_) => {
                put_error_reply(out, xid, Zxid::NONE, ErrorCode::Unimplemented);
                *phase = Phase::Finishing;
            }
            Err(malformed) => put_error_reply(out, xid, zxid, malformed.into()),
        }
    }

    fn watch(&mut self, xid: i32, request: WatchRequest<'_>) -> Result<(), ErrorCode> {
        let watches = &mut self.common.watches;
        match request {
            WatchRequest::Add { path, mode: 0 } => watches.add(self.id, path, Kinds::PERSISTENT),
            WatchRequest::Add { path, mode: 1 } => watches.add(self.id, path, Kinds::RECURSIVE),
            WatchRequest::Add { .. } => return Err(ErrorCode::MarshallingError),
            WatchRequest::Check { path, kind } | WatchRequest::Remove { path, kind } => {
                let kinds = match kind {
                    1 => Kinds::CHILDREN,
                    2 => Kinds::DATA,
                    3 => Kinds::ANY,
                    4 => Kinds::PERSISTENT,
                    5 => Kinds::RECURSIVE,
                    _ => return Err(ErrorCode::MarshallingError),
                };
                if !watches.has(self.id, path, kinds) {
                    return Err(ErrorCode::NoWatcher);
                }
                if matches!(request, WatchRequest::Remove { .. }) {
                    watches.remove(self.id, path, kinds);
                }
            }
            WatchRequest::Restore(lists) => self.restore_watches(&lists),
        }
        put_reply(&mut self.connection.output, xid, self.state.zxid(), |out| {
            // The Java client expects an error code as the body of this one reply.
            if matches!(request, WatchRequest::Add { .. }) {
                out.put_i32(0);
            }
        });
        Ok(())
    }

    /// Fires the watches whose nodes changed while the client was away, and sets the others.
    fn restore_watches(&mut self, lists: &SetWatches<'_>) {
        use EventType::{ChildrenChanged, Created, DataChanged, Deleted};
        let is_news = |zxid: Zxid| zxid.0 as i64 > lists.seen.0 as i64;
        let stat = |path| self.state.tree().find(path).map(|node| node.stat());
        let data = lists.data.iter().map(|path| {
            let missed =
                stat(path).map_or(Some(Deleted), |s| is_news(s.mzxid).then_some(DataChanged));
            (path, Kinds::DATA, missed)
        });
        let exist =
            lists.exist.iter().map(|path| (path, Kinds::DATA, stat(path).and(Some(Created))));
        let child = lists.child.iter().map(|path| {
            let missed =
                stat(path).map_or(Some(Deleted), |s| is_news(s.pzxid).then_some(ChildrenChanged));
            (path, Kinds::CHILDREN, missed)
        });
        let persistent = lists.persistent.iter().map(|path| (path, Kinds::PERSISTENT, None));
        let recursive = lists.recursive.iter().map(|path| (path, Kinds::RECURSIVE, None));
        for (path, kinds, missed) in
            data.chain(exist).chain(child).chain(persistent).chain(recursive)
        {
            match missed {
                Some(kind) => {
                    WatchEvent { kind, path }.encode(Zxid::NONE, &mut self.connection.output)
                }
                None => self.common.watches.add(self.id, path, kinds),
            }
        }
    }
}

fn is_login(header: RequestHeader) -> bool {
    matches!(header.opcode, Some(OpCode::Auth | OpCode::Sasl))
}

/// Splits off a frame that is too long for any request but a setWatches, if it is one. A length that
/// comes without its header is refused at once, as in ZooKeeper.
#[cold]
fn split_watches(input: &[u8], too_long: BadLength) -> Result<Option<&[u8]>, BadLength> {
    let frame = split_frame(input, MAX_SET_WATCHES_BYTES)?;
    match Reader::new(&input[4..]).read::<RequestHeader>().map(|header| header.opcode) {
        Ok(Some(OpCode::SetWatches | OpCode::SetWatches2)) => Ok(frame),
        _ => Err(too_long),
    }
}

/// For each request that has arrived whole, the node that it reads, if it is a plain read.
fn paths_to_read(mut input: &[u8], limit: usize) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let frame = split_frame(input, limit).ok()??;
        input = &input[4 + frame.len()..];
        let opcode = Reader::new(frame).read::<RequestHeader>().ok()?.opcode;
        Some(path_of(frame).filter(|_| matches!(opcode, Some(OpCode::GetData | OpCode::Exists))))
    })
}

/// Where the run of reads from `offset` ends, and whether a write or a sync stands there.
fn skip_reads(input: &[u8], mut offset: usize, limit: usize) -> (usize, bool) {
    while let Ok(Some(frame)) = split_frame(&input[offset..], limit) {
        let mut reader = Reader::new(frame);
        let header = reader.read::<RequestHeader>();
        match header.and_then(|header| Request::decode(header.opcode, &mut reader)) {
            Ok(Request::Read(_)) => offset += 4 + frame.len(),
            Ok(Request::Write(_) | Request::Sync { .. }) => return (offset, true),
            _ => break,
        }
    }
    (offset, false)
}

/// A client sees only a lost connection, so the log says which node its request was for.
fn path_hint(frame_start: &[u8]) -> String {
    let path = frame_start.get(4..).and_then(path_of);
    path.map(|path| format!(" (for {:?})", String::from_utf8_lossy(path))).unwrap_or_default()
}
