//! A client that keeps its connection, unless its ticket says to leave.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use super::config::{client_of, route_of};
use super::ticket::{Leave, Ticket};
use crate::support::{Head, PATIENCE, read_chunk};

pub struct Client {
    address: SocketAddr,
    kept: Option<BufReader<TcpStream>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            kept: None,
        }
    }

    pub fn connect(&self) -> io::Result<BufReader<TcpStream>> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_nodelay(true)?;
        Ok(BufReader::new(stream))
    }

    /// Sends a request once, and reads its reply. `None` if it left.
    pub fn ask(&mut self, ticket: &Ticket) -> io::Result<Option<(Head, String)>> {
        let mut connection = self.kept.take().map_or_else(|| self.connect(), Ok)?;
        let request = request(ticket);
        let unsent = if ticket.leaves == Some(Leave::InUpload) {
            10
        } else {
            0
        };
        connection
            .get_mut()
            .write_all(&request[..request.len() - unsent])?;
        match ticket.leaves {
            Some(Leave::InUpload | Leave::AtOnce) => {}
            Some(Leave::InWait) => thread::sleep(Duration::from_millis(1 + ticket.number % 5)),
            Some(Leave::InReply) => _ = connection.fill_buf()?,
            None => return self.read(connection).map(Some),
        }
        Ok(None)
    }

    fn read(&mut self, mut connection: BufReader<TcpStream>) -> io::Result<(Head, String)> {
        let head = Head::read(&mut connection)?;
        let mut body = head.read_body(&mut connection)?;
        while head.get("transfer-encoding").is_some() {
            match read_chunk(&mut connection)? {
                chunk if chunk.is_empty() => break,
                chunk => body.extend_from_slice(&chunk),
            }
        }
        self.kept = (head.get("connection") != Some("close")).then_some(connection);
        Ok((head, String::from_utf8(body).map_err(io::Error::other)?))
    }
}

pub fn request(ticket: &Ticket) -> Vec<u8> {
    let prompt = format!("{}Answer {}", "x".repeat(ticket.padding), ticket.name());
    let (path, body) = ticket
        .format
        .request(&route_of(ticket), &prompt, ticket.streams);
    let key = format!("made-up-{}", client_of(ticket));
    let length = body.len();
    let headers =
        format!("host: localhost\r\nauthorization: Bearer {key}\r\ncontent-length: {length}");
    format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").into()
}
