//! What an agent asks for by itself and can do without, such as telemetry and tips. It is answered
//! here, and is no denial.

use hyper::StatusCode;
use hyper::http::request::Parts;

use crate::policy::url_pattern::{self, UrlPath};
use crate::policy::{Action, Endpoint, Intent, Verdict};
use crate::workers::egress::Proxy;
use crate::workers::egress::refusal::Refusal;

pub(in crate::workers::egress) fn check(
    proxy: &Proxy,
    endpoint: &Endpoint,
    head: &Parts,
    path: &str,
) -> Result<(), Refusal> {
    let hosts = proxy
        .setup
        .unneeded
        .iter()
        .filter(|host| host.endpoint == *endpoint);
    let routes = hosts.flat_map(|host| &host.routes);
    let covers = |(method, pattern): (&str, &str)| {
        (method == "*" || method == head.method)
            && url_pattern::path_pattern(pattern)
                .is_ok_and(|it| UrlPath::new(path).matches(&it, true))
    };
    if !routes.filter_map(|route| route.split_once(' ')).any(covers) {
        return Ok(());
    }
    let reads = head.method.is_safe();
    let action = Action::Request {
        endpoint: endpoint.clone(),
        method: head.method.to_string(),
        path: path.to_owned(),
        intent: if reads { Intent::Read } else { Intent::Send },
    };
    match proxy.monitor.preview(&action) {
        Verdict::Permit => Ok(()),
        _ if reads => {
            let reason = format!("the agent's preset does without {path}");
            Err(Refusal::new(StatusCode::NOT_FOUND, reason).uncounted())
        }
        // An agent keeps the events that it could not deliver, and sends them again at each start.
        _ => Err(Refusal::answered("application/json", b"{}".into())),
    }
}
