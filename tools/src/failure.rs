//! Failures that a script can tell apart by the exit status, and the words for a server's refusals.

use zabra_recipes::zookeeper_client::Error as ClientError;

use crate::FAILED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    Failed = FAILED,
    NoNode = 3,
    Exists = 4,
    BadVersion = 5,
    NoPermission = 6,
    NotEmpty = 7,
    Unreachable = 8,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    status: Status,
    message: String,
}

impl Status {
    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failed, |failure| failure.status)
    }

    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure { status: self, message: message.into() }.into()
    }
}

/// Whether no answer came, so that the request may or may not have taken effect.
pub fn is_unanswered(error: &ClientError) -> bool {
    use ClientError::*;
    // The client reports a reset or silent connection as `Custom`.
    matches!(error, ConnectionLoss | Custom(_) | SessionExpired | SessionMoved | Timeout | NoHosts)
}

pub fn refusal(path: &str, error: &ClientError) -> anyhow::Error {
    use ClientError::*;
    let (status, cause) = match error {
        NoNode => (Status::NoNode, "no such node"),
        NodeExists => (Status::Exists, "the node exists already"),
        BadVersion => (Status::BadVersion, "the version is not the one given; read it again"),
        NoAuth => {
            (Status::NoPermission, "no permission; authenticate as a user whom the ACL allows")
        }
        AuthFailed => (Status::NoPermission, "the server refused the credentials"),
        NotEmpty => (Status::NotEmpty, "the node has children; deleteall removes a subtree"),
        NoChildrenForEphemerals => (Status::Failed, "the parent is ephemeral, so has no children"),
        InvalidAcl => (
            Status::Failed,
            "the server refused the ACL; check each scheme and id, and authenticate to use `auth`",
        ),
        Unimplemented => (
            Status::Failed,
            "the server does not offer this; a TTL needs extendedTypesEnabled=true there",
        ),
        _ if is_unanswered(error) => (
            Status::Unreachable,
            "the connection was lost, and a write may or may not have taken effect; \
             check the servers, and that the request fits their jute.maxbuffer",
        ),
        _ => (Status::Failed, &*error.to_string()),
    };
    status.because(format!("{path:?}: {cause}"))
}

/// Adds the path, a remedy and a status to a client's error.
pub trait At<T> {
    fn at(self, path: &str) -> anyhow::Result<T>;
}

impl<T> At<T> for Result<T, ClientError> {
    fn at(self, path: &str) -> anyhow::Result<T> {
        self.map_err(|error| refusal(path, &error))
    }
}
