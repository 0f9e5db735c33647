//! Compare-and-set that knows whether it succeeded, even when the reply is lost.
//!
//! The version cannot tell: another client may have written the same data. So each write also
//! creates an ephemeral child with a unique name, its receipt, which is then deleted.

use zookeeper_client::{CreateMode, Error as ClientError, MultiWriter};

use crate::error::{Error, Result};
use crate::node::{OwnNode, check_size};
use crate::session::{Session, parent};

pub(crate) const RECEIPT: &str = "receipt-";

/// Writes `data` if the node has the version `expected`; with `None`, if it does not exist.
/// Returns whether it did. Only [`Error::SessionExpired`] leaves that unknown.
///
/// The node must not be ephemeral, and its ACL must let this session create and delete children.
pub async fn compare_and_set(
    session: &Session,
    path: &str,
    expected: Option<i32>,
    data: &[u8],
) -> Result<bool> {
    check_size(data)?;
    let options = session.options(CreateMode::Persistent);
    let write = |writer: &mut MultiWriter| match expected {
        Some(_) => writer.add_set_data(path, data, expected),
        None => writer.add_create(path, data, &options),
    };
    loop {
        match OwnNode::create_after(session, path, RECEIPT, b"", write).await {
            Ok(receipt) => return receipt.remove().await.map(|()| true),
            Err(Error::Refused { cause: ClientError::NoNode, .. }) if expected.is_none() => {
                session.make_directory(parent(path), CreateMode::Persistent).await?;
            }
            Err(Error::Refused {
                cause: ClientError::BadVersion | ClientError::NodeExists | ClientError::NoNode,
                ..
            }) => return Ok(false),
            Err(error) => return Err(error),
        }
    }
}

/// Replaces the node's data with what `change` makes of it, and returns that. `change` gets `None`
/// if the node is missing, and is called again whenever another client wrote first.
///
/// ```no_run
/// # async fn example(session: zabra_recipes::Session) -> zabra_recipes::Result<()> {
/// let append = |old: Option<&[u8]>| [old.unwrap_or_default(), b"10.0.0.7\n"].concat();
/// zabra_recipes::update(&session, "/config/allowed", append).await?;
/// # Ok(()) }
/// ```
pub async fn update(
    session: &Session,
    path: &str,
    mut change: impl FnMut(Option<&[u8]>) -> Vec<u8>,
) -> Result<Vec<u8>> {
    loop {
        let (old, stat) = session.read(path).await?.unzip();
        let data = change(old.as_deref());
        if compare_and_set(session, path, stat.map(|stat| stat.version), &data).await? {
            return Ok(data);
        }
    }
}
