//! Keeps a query of GitHub's GraphQL within the project's repositories.
//!
//! The owner's login reaches all their repositories, and the graph leads from any object to any other.
//! So a query may start only at a project's repository, and follow only the edges that are listed here.

use std::collections::HashSet;

use serde_json::Value;

use super::graphql::{Field, Operation};
use crate::policy::Remote;

/// Edges that stay within a repository.
const INNER: &str = "assignableUsers autoMergeRequest baseRef branchProtectionRule checkRunCountsByState checkSuite \
    commentEdge comments commit commits compare contexts defaultBranchRef edges files issue issueOrPullRequest issueTemplates \
    issueType issueTypes issues label labels languages latestRelease latestReviews licenseInfo mergeCommit milestone milestones \
    node nodes pageInfo potentialMergeCommit primaryLanguage pullRequest pullRequestReview pullRequestTemplates pullRequests \
    reactionGroups ref release releases replies repositoryTopics reviewRequests reviewThreads reviews statusCheckRollup \
    statusContextCountsByState subIssuesSummary topic workflow workflowRun";
/// Edges that can lead to a person or to another repository. Beyond one, only [`NAMES`] can be read.
const OUTER: &str = "assignedActors assignees author authors blockedBy blocking closedByPullRequestsReferences \
    closingIssuesReferences column enabledBy fieldValueByName headRepository headRepositoryOwner mergedBy organization owner parent \
    project projectCards projectItems repository requestedReviewer subIssues suggestedActors suggestedReviewerActors user users";
const NAMES: &str = "__typename databaseId defaultBranchRef description email endCursor hasIssuesEnabled hasNextPage hasWikiEnabled id isArchived isDraft isFork isPrivate \
    login name nameWithOwner nodes number optionId pageInfo slug sshUrl state title totalCount url viewerPermission";

fn among(name: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|one| one == name)
}

pub fn leads_out(edge: &str) -> bool {
    among(edge, OUTER)
}

/// `ids` are those that the forge has shown for these repositories. An error says what leads out.
pub fn check(
    operation: &Operation,
    remotes: &[Remote],
    ids: &HashSet<String>,
) -> Result<(), String> {
    let is_ours = |name: &str| {
        remotes.iter().any(|remote| {
            remote
                .repository()
                .trim_start_matches('/')
                .eq_ignore_ascii_case(name)
        })
    };
    for field in &operation.fields {
        let text = |name| field.arguments[name].as_str().unwrap_or_default();
        let is_on_thread = |inner: &Field| {
            matches!(inner.on.as_deref(), Some("PullRequest" | "Issue"))
                || inner.fields.is_empty() && among(&inner.name, NAMES)
        };
        let starts_inside = match &*field.name {
            _ if !operation.is_query => names_only(&field.arguments, ids),
            "__type" | "__schema" | "__typename" | "rateLimit" => continue,
            "viewer" => {
                walk(&field.fields, true)?;
                continue;
            }
            "repository" => is_ours(&format!("{}/{}", text("owner"), text("name"))),
            "node" => ids.contains(text("id")) && field.fields.iter().all(is_on_thread),
            "search" => text("type").starts_with("ISSUE") && searches_only(text("query"), is_ours),
            _ => false,
        };
        if !starts_inside {
            return Err(format!("this `{:.60}` is not about them", field.name));
        }
        walk(&field.fields, false)?;
    }
    Ok(())
}

fn walk(fields: &[Field], is_outside: bool) -> Result<(), String> {
    for field in fields {
        let (name, is_outer) = (&*field.name, among(&field.name, OUTER));
        // With an alias, a stranger's text or object could pose as the project's. With arguments, an edge could be aimed.
        let is_honest = field
            .alias
            .as_deref()
            .is_none_or(|alias| alias != "id" && (is_outside || !is_outer))
            && (name != "repository" || field.arguments == Value::Object(Default::default()));
        let is_listed = is_outer
            || if is_outside {
                among(name, NAMES)
            } else {
                field.fields.is_empty() && name != "tempCloneToken" || among(name, INNER)
            };
        if !(is_honest && is_listed) {
            return Err(format!("`{name:.60}` could lead out of them"));
        }
        walk(
            &field.fields,
            is_outside || is_outer || name == "assignableUsers",
        )?;
    }
    Ok(())
}

/// Whether a mutation names at least one object, and only ones that were shown.
fn names_only(arguments: &Value, known: &HashSet<String>) -> bool {
    let input = arguments["input"].as_object().into_iter().flatten();
    let named = input.filter(|(name, value)| {
        (*name == "id" || name.ends_with("Id")) && *name != "clientMutationId" && !value.is_null()
    });
    named
        .map(|(_, id)| id.as_str().is_some_and(|id| known.contains(id)))
        .reduce(|a, b| a && b)
        == Some(true)
}

/// A search needs a `repo:` of the project's, outside all brackets and quotes, and nothing that widens it.
fn searches_only(query: &str, is_ours: impl Fn(&str) -> bool) -> bool {
    let unquoted = query
        .split('"')
        .step_by(2)
        .collect::<Vec<_>>()
        .join("_")
        .to_lowercase();
    let (mut depth, mut is_bound) = (0_i32, false);
    for word in unquoted
        .replace('(', " ( ")
        .replace(')', " ) ")
        .split_whitespace()
    {
        match word {
            "(" => depth += 1,
            ")" if depth > 0 => depth -= 1,
            ")" | "not" => return false,
            "or" if depth == 0 => return false,
            _ if word.strip_prefix("repo:").is_some_and(&is_ours) => is_bound |= depth == 0,
            _ if ["repo:", "org:", "user:", "owner:"]
                .iter()
                .any(|scope| word.contains(scope)) =>
            {
                return false;
            }
            _ => {}
        }
    }
    is_bound && depth == 0 && !query.contains('\\') && query.matches('"').count().is_multiple_of(2)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Endpoint;

    #[test]
    fn a_query_stays_in_the_projects_repository() {
        let remote = Remote {
            endpoint: Endpoint::parse("git.test", 443).unwrap(),
            path: "/t/a.git".into(),
            forge: None,
        };
        let stays = |query: &str| {
            let body = serde_json::json!({"query": query.replace("OURS", r#"repository(owner: "t", name: "a")"#)});
            let operations = super::super::graphql::read(body.to_string().as_bytes()).unwrap();
            operations.iter().all(|one| {
                check(one, std::slice::from_ref(&remote), &["PR_1".into()].into()).is_ok()
            })
        };
        for query in [
            "{ OURS { issues { nodes { body author { login } } } parent { owner { login } } } viewer { login } }",
            r#"{ node(id: "PR_1") { ... on PullRequest { comments { nodes { body } } } } }"#,
            r#"{ search(type: ISSUE, query: "( a OR b ) repo:t/a") { nodes { ... on Issue { title } } } }"#,
            r#"mutation { addComment(input: {subjectId: "PR_1", body: "x"}) { clientMutationId } }"#,
        ] {
            assert!(stays(query), "{query}");
        }
        for query in [
            r#"{ repository(owner: "t", name: "b") { name } }"#,
            "{ OURS { name } } query B { viewer { repositories { nodes { name } } } }",
            r#"{ OURS { owner { repository(name: "b") { description } } } }"#,
            "{ OURS { issues { nodes { author { ...f } } } } } fragment f on User { issues { nodes { body } } }",
            "{ OURS { tempCloneToken } }",
            "{ OURS { ours: parent { id } } }",
            "{ OURS { issues { nodes { id: title } } } }",
            r#"{ node(id: "PR_2") { ... on PullRequest { body } } }"#,
            r#"{ node(id: "PR_1") { ... on Repository { issues { totalCount } } } }"#,
            r#"{ search(type: ISSUE, query: "repo:t/a OR password") { issueCount } }"#,
            r#"{ search(type: ISSUE, query: "\"repo:t/a\" password") { issueCount } }"#,
            r#"{ search(type: ISSUE, query: "repo:t/a org:t") { issueCount } }"#,
            r#"mutation { addComment(input: {subjectId: "PR_2", body: "x"}) { clientMutationId } }"#,
            r#"mutation { createRepository(input: {name: "x"}) { clientMutationId } }"#,
        ] {
            assert!(!stays(query), "{query}");
        }
    }
}
