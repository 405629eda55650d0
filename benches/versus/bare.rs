//! Pingora's stock proxy with nothing in its phases: what the library costs before keyweir's work.

use std::net::SocketAddr;

use async_trait::async_trait;
use pingora::http::RequestHeader;
use pingora::modules::http::HttpModules;
use pingora::proxy::{ProxyHttp, Session, http_proxy_service};
use pingora::server::Server;
use pingora::server::configuration::ServerConf;
use pingora::upstreams::peer::HttpPeer;

use crate::mock::PROVIDER_KEY;

/// The same as keyweir's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Relay {
    provider: SocketAddr,
    is_h2c: bool,
}

#[async_trait]
impl ProxyHttp for Relay {
    type CTX = ();

    fn new_ctx(&self) {}

    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn upstream_peer(&self, _: &mut Session, (): &mut ()) -> pingora::Result<Box<HttpPeer>> {
        let mut peer = HttpPeer::new(self.provider, false, String::new());
        if self.is_h2c {
            peer.options.set_http_version(2, 2);
            peer.options.max_h2_streams = 100;
        }
        Ok(Box::new(peer))
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        head: &mut RequestHeader,
        (): &mut (),
    ) -> pingora::Result<()> {
        head.insert_header(
            http::header::AUTHORIZATION,
            format!("Bearer {PROVIDER_KEY}"),
        )
    }
}

pub fn serve(listen: SocketAddr, provider: SocketAddr, is_h2c: bool) -> ! {
    let conf = ServerConf {
        threads: 1,
        work_stealing: false,
        upstream_keepalive_pool_size: 512,
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, conf);
    let mut service = http_proxy_service(&server.configuration, Relay { provider, is_h2c });
    service.add_tcp(&listen.to_string());
    server.add_service(service);
    server.run_forever()
}
