//! The sockets in the cage that the supervisor itself answers.

use std::sync::Arc;

use super::{Launch, Service};
use crate::base::text::say;
use crate::host::agents::hook;
use crate::host::credentials::signing::Signer;
use crate::host::terminal::{Gestures, clipboard};
use crate::host::workspace::view::{Kind, View};
use crate::policy::Grant;

impl Launch {
    /// The hook, and for an agent at a terminal the clipboard. Returns what that learns of the owner's keys.
    pub(super) fn add_own_services(&mut self, attended: bool) -> Arc<Gestures> {
        self.services.push(Service {
            path: hook::SOCKET.into(),
            serve: Box::new(|listener, gate| Box::pin(hook::serve(listener, gate))),
        });
        let gestures = Arc::new(Gestures::default());
        if attended && self.agent.is_some() {
            let gestures = gestures.clone();
            self.services.push(Service {
                path: crate::cage::clipboard::SOCKET.into(),
                serve: Box::new(|listener, gate| {
                    Box::pin(clipboard::paste_in(listener, gestures, gate))
                }),
            });
        }
        gestures
    }

    /// Returns the settings with which git in the cage signs, or none if it does not.
    pub(super) fn add_signer(&mut self, view: &View, attended: bool) -> Vec<(String, String)> {
        let commits = self.auxiliary.is_none() && view.kind != Kind::ReadOnly;
        let Some(signer) = commits.then(|| Signer::find(&self.policy)).flatten() else {
            return Vec::new();
        };
        let kept =
            crate::host::config::grants::File::of_project(&self.dirs, &self.policy.subject.project)
                .read();
        let may_ask = self.offers_grants(attended)
            && kept.is_ok_and(|kept| !kept.refused.contains(&Grant::Signing));
        if !may_ask && !self.policy.has(&Grant::Signing) {
            if signer.is_default() && !self.quiet {
                say(
                    "the agent's commits will be unsigned; `blindado allow --project --signing` lets them be signed",
                );
            }
            return Vec::new();
        }
        let settings = signer.git_config();
        self.services.push(Service {
            path: crate::cage::signer::SOCKET.into(),
            serve: Box::new(|listener, gate| Box::pin(signer.serve(listener, gate))),
        });
        settings
    }
}
