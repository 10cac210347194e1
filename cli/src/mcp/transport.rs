//! How the client reaches the server.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;

type Streams = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

/// Standard input and output. Node gives its children sockets, which the SDK would serve from a
/// pool of threads.
pub(super) fn stdio() -> io::Result<Streams> {
    if let (Some(input), Some(output)) =
        (if_socket(io::stdin().as_fd())?, if_socket(io::stdout().as_fd())?)
    {
        return Ok((Box::new(watched(input.into())?), Box::new(watched(output.into())?)));
    }
    let (input, output) = rmcp::transport::io::stdio_pipes();
    Ok((Box::new(input), Box::new(output)))
}

fn if_socket(stream: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    let file = File::from(stream.try_clone_to_owned()?);
    Ok(file.metadata()?.file_type().is_socket().then(|| file.into()))
}

/// Hands a socket to the runtime.
pub(super) fn watched(socket: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}
