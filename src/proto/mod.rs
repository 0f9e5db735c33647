//! ZooKeeper's wire records, borrowed from the buffer that they arrived in.
//!
//! Paths are bytes here: clients may send anything, and each operation has its own point at
//! which a bad path is refused.

mod acl;
mod codec;
mod codes;
mod connect;
mod ids;
pub mod path;
mod reply;
mod request;

pub use acl::{Acl, AclEntry, Perms};
pub use codec::{BadLength, Decode, List, Malformed, Put, Reader, split_frame};
pub use codes::{CreateMode, ErrorCode, EventType, OpCode};
pub use connect::{ConnectRequest, ConnectResponse, Password};
pub use ids::{SessionId, Zxid};
pub use reply::{
    EVENT_XID, MultiHeader, PING_XID, ReplyHeader, Stat, WatchEvent, put_error_reply, put_reply,
    put_reply_with_error,
};
pub use request::{
    Create, Multi, MultiStep, NodeRead, Read, Request, RequestHeader, SetWatches, Step,
    WatchRequest, Write, path_of, put_request,
};
