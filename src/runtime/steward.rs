//! Brings a server's ports and config files into line with each new membership.
//!
//! The log decides the membership, so a failure here is worth only a warning.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::cli::read_small_file;
use super::failure::Failure;
use super::net::listen;
use super::peers::PeerPorts;
use super::port::{Port, Serve};
use super::spawn;
use crate::config::{Config, Endpoint, Membership, point_to_dynamic_file};

pub(super) struct Steward {
    pub config: Arc<Config>,
    pub peer_ports: PeerPorts,
    pub client_port: Option<Arc<Port>>,
    pub serve_clients: Serve,
}

impl Steward {
    pub fn start(mut self, memberships: flume::Receiver<Arc<Membership>>) -> Result<(), Failure> {
        if !self.config.reconfig.is_enabled {
            return Ok(());
        }
        let mut client_address = self.config.client_address.clone();
        let (mut was_member, mut recorded) = (false, self.config.membership.clone());
        spawn("zabra-steward", move || {
            for membership in memberships {
                let is_member = membership.members.contains_key(&self.config.id);
                // A joiner keeps the file that names it, so that it can start again.
                was_member |= is_member;
                if was_member && membership.version != 0 {
                    recorded = membership.with_hosts_from(&recorded, self.config.id);
                    self.record(&recorded);
                }
                if is_member && let Err(failure) = self.move_ports(&membership, &mut client_address)
                {
                    tracing::warn!("cannot move to the ports of the new membership: {failure}");
                }
            }
        })?;
        Ok(())
    }

    fn move_ports(
        &mut self,
        membership: &Membership,
        client_address: &mut Option<Endpoint>,
    ) -> Result<(), Failure> {
        let config = &self.config;
        if let Some(wanted) = config.client_address_in(membership)
            && client_address.replace(wanted.clone()).as_ref() != Some(&wanted)
        {
            tracing::info!("moving the client port to {wanted}");
            self.client_port.take().inspect(|port| port.close());
            let (backlog, serve) = (config.listen_backlog, self.serve_clients.clone());
            let first_try = listen(&wanted, backlog);
            self.client_port = Some(Port::open("zabra-accept", wanted, backlog, first_try, serve)?);
        }
        self.peer_ports.move_to(config, &membership.members[&config.id])
    }

    fn record(&self, membership: &Membership) {
        let Some(file) = &self.config.reconfig.file else { return };
        let own = membership.members.get(&self.config.id);
        if let Err(error) = write_files(file, membership, own.and_then(|it| it.client.as_ref())) {
            tracing::warn!(
                "cannot record membership {:x} beside {file:?}: {error}; it is safe in the log",
                membership.version
            );
        }
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The dynamic file goes first, so that zoo.cfg never points to nothing.
fn write_files(file: &Path, membership: &Membership, client: Option<&Endpoint>) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let (old, permissions) = (read_small_file(&file)?, fs::metadata(&file)?.permissions());
    let dynamic_file = with_suffix(&file, &format!(".dynamic.{:x}", membership.version));
    replace(&dynamic_file, membership.dynamic_text().as_bytes(), &permissions)?;
    let text = String::from_utf8_lossy(&old);
    if !text.lines().any(|line| line.trim_start().starts_with("dynamicConfigFile")) {
        replace(&with_suffix(&file, ".bak"), &old, &permissions)?;
    }
    replace(&file, point_to_dynamic_file(&text, &dynamic_file, client).as_bytes(), &permissions)
}

/// Whole or not at all. zoo.cfg may hold passwords, so its permissions carry over.
fn replace(path: &Path, bytes: &[u8], permissions: &Permissions) -> io::Result<()> {
    if read_small_file(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    let draft = with_suffix(path, ".tmp");
    fs::remove_file(&draft).ok();
    let mut file = File::create_new(&draft)?;
    file.set_permissions(permissions.clone())?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    written
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
