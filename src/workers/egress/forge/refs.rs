//! The requests with which a forge's API deletes a ref or moves it by force.

use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::graphql::Operation;
use crate::workers::strict_json;

/// The mutations of GitHub and GitLab that can drop a ref, whatever their arguments.
const DROPPING: [&str; 5] = [
    "deleteRef",
    "updateRefs",
    "deleteLinkedBranch",
    "branchDelete",
    "tagDelete",
];

/// A path's segments, as a server may read them: decoded, in lower case, and without a format's ending.
pub fn segments(path: &str) -> Vec<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().to_lowercase();
    let mut segments = Vec::new();
    for segment in decode(&decode(path)).split(['/', '\\']) {
        match segment.split(';').next().unwrap_or(segment) {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.trim_end_matches(".json").to_owned()),
        }
    }
    segments
}

/// A REST resource that holds refs.
pub enum Place {
    /// Only deleting it drops a ref.
    Holder,
    /// Any change to it can.
    Fragile,
    /// A change does with `force`.
    Movable,
}

impl Place {
    pub fn of(path: &str) -> Option<Self> {
        let segments = segments(path);
        let all = Vec::from_iter(segments.iter().map(String::as_str));
        let after = |name: &str| {
            all.iter()
                .position(|one| *one == name)
                .map(|at| &all[at + 1..])
        };
        if let Some([_, "refs", ..]) = after("_apis").and(after("repositories")) {
            return Some(Self::Fragile);
        }
        if let Some(rest) = all
            .starts_with(&["api", "v4", "projects"])
            .then(|| after("repository"))
            .flatten()
        {
            return match rest {
                ["commits"] => Some(Self::Movable),
                ["branches" | "tags" | "merged_branches", ..] => Some(Self::Holder),
                _ => None,
            };
        }
        // GitHub and Gitea name a repository by its owner and name, GitHub also by a number, and Bitbucket as these do.
        let by_number = after("repositories")
            .filter(|rest| rest.first().is_some_and(|id| id.parse::<u64>().is_ok()));
        let rest = by_number
            .map(|rest| &rest[1..])
            .or_else(|| after("repos").or(after("repositories"))?.get(2..))?;
        match rest {
            ["git", "refs" | "ref", "tags", ..] | ["branches", .., "rename"] => Some(Self::Fragile),
            ["git", "refs" | "ref", _, ..] => Some(Self::Movable),
            ["branches", .., "protection"] => None,
            ["branches" | "tags", _, ..] | ["refs", "branches" | "tags", _, ..] => {
                Some(Self::Holder)
            }
            _ => None,
        }
    }

    /// `json` is the body, if that is said to be JSON. GitHub reads any body as JSON, and the query too.
    pub fn is_forced(&self, method: &str, head: &Parts, json: Option<&[u8]>) -> bool {
        let is_gentle = || {
            let body = json
                .filter(|body| body.len() <= 16 << 20)
                .and_then(strict_json::value);
            head.uri.query().is_none()
                && body.is_some_and(|body: Value| body.is_object() && !is_set(&body["force"]))
        };
        match self {
            _ if method.eq_ignore_ascii_case("DELETE") => true,
            _ if ["GET", "HEAD", "OPTIONS"].contains(&method) => false,
            Self::Holder => false,
            Self::Fragile => true,
            Self::Movable => !is_gentle(),
        }
    }
}

fn is_set(flag: &Value) -> bool {
    !flag.is_null() && *flag != false
}

pub fn is_forcing(operation: &Operation) -> bool {
    let mut mutations = operation.fields.iter().filter(|_| !operation.is_query);
    mutations.any(|field| {
        DROPPING.contains(&&*field.name)
            || field.name == "updateRef" && is_set(&field.arguments["input"]["force"])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::egress::head::tests::head;

    #[test]
    fn each_way_to_drop_a_ref_is_forced() {
        let forces = |request: &str| {
            let [method, target, body] = request.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!()
            };
            let head = head(method, target, &[]);
            Place::of(head.uri.path())
                .is_some_and(|place| place.is_forced(method, &head, Some(body.as_bytes())))
        };
        for request in [
            r#"PATCH /repos/o/r/git/refs/heads/main {"sha":"a","force":true}"#,
            r#"POST /api/v3/repos/o/r/git/refs/heads%2Fmain {"force":"yes"}"#,
            r#"PATCH /repositories/7/git/refs/heads/main {"force":true,"force":false}"#,
            "PATCH /repos/o/r/git/refs/heads/main?force=true {}",
            "PATCH /repos/o/r/git/refs/tags/v1 {}",
            "DELETE /repos/o/r/pulls/../git//refs/heads/a/b ",
            "POST /repos/o/r/branches/main/rename {}",
            "DELETE /api/v4/projects/t%2Fa/repository/branches/main ",
            r#"POST /api/v4/projects/7/repository/commits {"force":true}"#,
            "DELETE /api/v1/repos/o/r/branches/main ",
            "DELETE /2.0/repositories/w/r/refs/branches/main ",
            "POST /o/p/_apis/git/repositories/r/refs []",
        ] {
            assert!(forces(request), "{request}");
        }
        for request in [
            r#"PATCH /repos/o/r/git/refs/heads/main {"sha":"a"}"#,
            r#"POST /repos/o/r/git/refs {"ref":"refs/heads/a"}"#,
            "POST /api/v4/projects/7/repository/branches {}",
            "DELETE /repos/o/r/issues/1/labels/bug ",
        ] {
            assert!(!forces(request), "{request}");
        }
    }
}
