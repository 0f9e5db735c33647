//! The bytes to and from one server, plain or over TLS.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use zabra::runtime::tls::rustls::{ClientConfig, ClientConnection};

use super::Server;

/// The longest wait for a TCP connection, and again for a session.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// rustls alone would read a few KiB for each system call.
const CIPHERTEXT_BYTES: usize = 64 << 10;

pub struct Channel {
    socket: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
}

impl Channel {
    /// If it `is_secure`, [`secure`](Self::secure) comes next.
    pub fn dial(server: &Server, is_secure: bool) -> io::Result<Self> {
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in &server.addresses {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
        let buffer_bytes = if is_secure { CIPHERTEXT_BYTES } else { 0 };
        Ok(Self { socket: BufReader::with_capacity(buffer_bytes, socket), tls: None })
    }

    pub fn secure(&mut self, server: &Server, config: &Arc<ClientConfig>) -> io::Result<()> {
        let name = server.host().to_owned().try_into().map_err(io::Error::other)?;
        let mut tls = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        tls.complete_io(self.socket.get_mut())?;
        self.tls = Some(Box::new(tls));
        Ok(())
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }
}

impl Read for Channel {
    /// As with a bare socket, a short read means that nothing more had arrived.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.get_mut().read(buffer) };
        let (mut filled, mut socket_is_empty) = (0, false);
        let mut decrypt = || -> io::Result<()> {
            while filled < buffer.len() {
                match tls.reader().read(&mut buffer[filled..]) {
                    Ok(0) => break,
                    Ok(len) => filled += len,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        if self.socket.buffer().is_empty() {
                            if socket_is_empty && filled > 0 {
                                break;
                            }
                            socket_is_empty = self.socket.fill_buf()?.len() < CIPHERTEXT_BYTES;
                        }
                        tls.read_tls(&mut self.socket)?;
                        tls.process_new_packets().map_err(io::Error::other)?;
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        match decrypt() {
            Err(error) if filled == 0 => Err(error),
            _ => Ok(filled),
        }
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.socket.get_mut().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}
