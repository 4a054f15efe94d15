//! The commits that git's working files and reflogs name, which a later command would act on.

use super::roles::{Role, is_id};

/// The steps of a rebase that take a commit, and those that take nothing.
const PICKS: &str = "pick p reword r edit e squash s fixup f drop d revert";
const PAUSES: &str = "noop break b";

/// The commits in a file of the role `Commits` or `Todo`. None, if it says anything more than that.
pub fn commits_in(role: Role, name: &str, content: &[u8]) -> Option<Vec<String>> {
    let content = String::from_utf8_lossy(content);
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let mut ids = Vec::new();
    for (number, line) in content.lines().enumerate() {
        let mut words = line.split_ascii_whitespace();
        let id = match (role, words.next()) {
            (_, None) => continue,
            (Role::Todo, Some(word)) if word.starts_with('#') || is_in(PAUSES, word) => continue,
            (Role::Todo, Some(word)) if is_in(PICKS, word) => {
                words.find(|word| !["-C", "-c"].contains(word))?
            }
            (Role::Todo, _) => return None,
            (_, Some(id)) if name != "FETCH_HEAD" => words.next().is_none().then_some(id)?,
            _ if number > 0 && line.split('\t').nth(1) == Some("not-for-merge") => continue,
            (_, Some(id)) => id,
        };
        let is_hex = id.bytes().all(|digit| digit.is_ascii_hexdigit());
        (is_hex && (4..=64).contains(&id.len())).then_some(())?;
        ids.push(id.to_owned());
    }
    Some(ids)
}

/// The commits in lines of a reflog. `git switch -` also goes to what a message names, so that has to
/// be a commit or a branch.
pub fn commits_in_log(content: &[u8], is_branch: impl Fn(&str) -> bool) -> Option<Vec<String>> {
    let mut ids = Vec::new();
    for line in String::from_utf8_lossy(content).split_inclusive('\n') {
        let line = line.strip_suffix('\n')?;
        let (facts, message) = line.split_once('\t').unwrap_or((line, ""));
        let mut words = facts.split(' ');
        let moved = message.strip_prefix("checkout: moving from ");
        let left = moved.and_then(|moved| moved.split(' ').next());
        let left = left.filter(|name| !is_branch(name));
        for id in [words.next()?, words.next()?].into_iter().chain(left) {
            is_id(id).then_some(())?;
            ids.extend(id.contains(|digit| digit != '0').then(|| id.to_owned()));
        }
    }
    Some(ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_steps_may_only_name_commits() {
        let todo = |text: &str| commits_in(Role::Todo, "todo", text.as_bytes());
        assert_eq!(
            todo("# exec\npick abc123 x\nfixup -C 1234\nbreak\n").unwrap(),
            ["abc123", "1234"]
        );
        for text in [
            "exec id",
            " x id",
            "pick a-tag",
            "reset onto",
            "update-ref refs/heads/main",
        ] {
            assert_eq!(todo(text), None, "{text}");
        }
        assert_eq!(
            commits_in(Role::Commits, "MERGE_AUTOSTASH", b"ref: refs/tags/x"),
            None
        );
    }
}
