//! From a launch to the description of its cage.

use anyhow::{Result, ensure};

use super::{Launch, extras};
use crate::base::links;
use crate::base::text::{printable, shell_word};
use crate::cage::environment::Environment;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::cage::{CageSpec, Layer, Network, User, base, clipboard, signer};
use crate::host::config::OnDisk;
use crate::host::egress::Egress;
use crate::host::terminal::Terminal;
use crate::host::toolchains::Toolchains;
use crate::host::toolchains::caches::Set;
use crate::host::workspace::view::{Kind, View};
use crate::policy::Treatment;
use crate::policy::sections::cage::Caches;

impl Launch {
    /// The whole cage as data. Without `egress`, as for `--dry-run`, the proxy's part is left out.
    pub(super) fn blueprint(
        &self,
        view: &View,
        caches: &Set,
        egress: Option<&Egress>,
    ) -> Result<CageSpec> {
        let user = self.user(view.kind)?;
        let limits = extras::limits(&self.policy.sections.cage)?;
        self.refuse_writable_own_folders()?;
        let logins = egress.map(Egress::placeholders).unwrap_or_default();
        let tools = Toolchains::find(&self.dirs.home)?
            .with_logins(logins)
            .with_manifests(view.manifests());
        let mut mounts = base::mounts(&user, &self.dirs.home)?;
        mounts.extend(self.shown(&tools, caches, view, egress)?);
        self.hide_denied(&mut mounts);
        if egress.is_some() {
            view.fit(&mut mounts);
            if let Some(data) = &self.lasting_home {
                extras::make_home_last(&mut mounts, &self.dirs.home, data)?;
            }
        }
        let sockets = self.services.iter().map(|service| service.path.clone());
        Ok(CageSpec {
            mounts,
            env: self.environment(&user, &tools, view, egress).into_pairs(),
            user,
            network: Some(Network {
                host_ports: (self.policy.host_ports.iter().copied())
                    .chain(self.editor.as_ref().map(|editor| editor.port))
                    .collect(),
                watches_dials: false,
            }),
            sockets: sockets.collect(),
            waived: self.waived.clone(),
            watch: view.watch(),
            limits,
            on_terminal: [false; 3],
            command: self.command.clone(),
            cwd: self.cwd.clone(),
        })
    }

    fn user(&self, kind: Kind) -> Result<User> {
        let mut user = User::for_project(&self.policy.subject.project)?;
        if let Some(subordinate) = self.subordinate {
            ensure!(
                kind != Kind::Live && self.policy.writable.is_empty(),
                "without root, --dedicated-user works only through overlays: leave out --live and --allow-write"
            );
            user.dedicated = Some(subordinate.ids);
        }
        Ok(user)
    }

    fn shown(
        &self,
        tools: &Toolchains,
        caches: &Set,
        view: &View,
        egress: Option<&Egress>,
    ) -> Result<Vec<Mount>> {
        let settings = &self.policy.sections.cage;
        let mut programs = Programs::under(&self.dirs.home, &self.policy);
        programs.show_command(&self.command[0]);
        let tool_settings = tools.show(&mut programs, &self.policy, Some(&self.command[0]));
        // A server's cage holds credentials, so it must not run what an agent left in a cache.
        let mode = if self.auxiliary.is_some() {
            Caches::Off
        } else {
            settings.caches.unwrap_or_default()
        };
        let mut agent_mounts = Vec::new();
        if let Some(agent) = &self.agent {
            let env = egress.map(Egress::env).unwrap_or_default();
            let mut show = |path: &std::path::Path| drop(programs.show(path));
            agent_mounts = agent.mounts(&self.policy, &self.hook, env, &mut show)?;
            let (editor, project) = (self.editor.as_ref(), &self.policy.subject.project);
            let folder = agent.folder_in_cage().map(|folder| folder.join("ide"));
            agent_mounts.extend(
                editor
                    .zip(folder)
                    .into_iter()
                    .flat_map(|(editor, folder)| editor.mounts(folder, project)),
            );
        }
        let egress_mounts = egress.map(Egress::mounts).unwrap_or_default();
        let cache_mounts = caches.mounts(tools.caches(&programs, &self.policy), mode)?;
        let mut mounts = programs.into_mounts();
        mounts.extend(tool_settings);
        mounts.extend(cache_mounts);
        mounts.extend(view.mounts.iter().cloned());
        mounts.extend(self.serves(signer::SOCKET).then(signer::mount));
        mounts.extend(self.serves(clipboard::SOCKET).then(clipboard::mount));
        mounts.extend(extras::mounts(&self.policy, &self.dirs)?);
        mounts.extend(
            agent_mounts
                .into_iter()
                .chain(egress_mounts)
                .chain(self.mounts.iter().cloned()),
        );
        Ok(mounts)
    }

    fn serves(&self, socket: &str) -> bool {
        (self.services.iter()).any(|service| service.path == socket)
    }

    fn refuse_writable_own_folders(&self) -> Result<()> {
        for own in [&self.dirs.state, &self.dirs.config] {
            let own = links::canonical(own).unwrap_or_else(|_| own.clone());
            for writable in &self.policy.writable {
                ensure!(
                    !own.starts_with(writable) && !writable.starts_with(&own),
                    "{} cannot be writable: the agent could change {}, and with it the policy or the log",
                    writable.display(),
                    own.display()
                );
            }
        }
        Ok(())
    }

    /// Covers what the rules deny reading, blindado's own folders among it, wherever a host folder
    /// would show it.
    fn hide_denied(&self, mounts: &mut Vec<Mount>) {
        let denied = self
            .policy
            .restricted()
            .into_iter()
            .filter(|(_, treatment)| *treatment == Treatment::Masked);
        for target in denied.filter_map(|(path, _)| links::canonical(&path).ok()) {
            let topmost = mounts
                .iter()
                .rfind(|mount| links::is_within(&target, mount.target()));
            let shown = match topmost {
                // An agent's state, and a cache that starts empty, have none of the owner's files.
                Some(Mount::Bind { source, .. }) => !source.starts_with(&self.dirs.state),
                Some(Mount::System { .. } | Mount::Overlay { .. } | Mount::Etc) => true,
                _ => false,
            };
            if shown
                && !self
                    .policy
                    .allowed_secrets
                    .iter()
                    .any(|allowed| allowed.starts_with(&target))
            {
                mounts.push(if target.is_dir() {
                    Mount::Hide { target }
                } else {
                    Mount::File {
                        target,
                        contents: Vec::new(),
                    }
                });
            }
        }
    }

    fn environment(
        &self,
        user: &User,
        tools: &Toolchains,
        view: &View,
        egress: Option<&Egress>,
    ) -> Environment {
        let mut env = Environment::minimal(user, &self.dirs.home, &self.cwd);
        env.pass_defaults();
        env.add_own_executable();
        tools
            .env()
            .iter()
            .for_each(|(name, value)| env.set(name, value));
        env.pass(&self.policy.env);
        let mut git_config = view.git_config.clone();
        let mut own = self.env.clone();
        if let Some(agent) = &self.agent {
            own.extend(agent.env());
        }
        if let Some(egress) = egress {
            own.extend(egress.env());
            git_config.extend(egress.git_config.clone());
        }
        own.iter().for_each(|(name, value)| env.set(name, value));
        if self.serves(clipboard::SOCKET) {
            env.prefer(clipboard::FOLDER);
        }
        env.configure_git(&git_config);
        env
    }

    /// What `--dry-run` prints. Nothing is written or started, and no credential is fetched.
    pub fn describe(&self) -> Result<Vec<String>> {
        let attended = self.is_attended(Terminal::find()?.as_ref());
        let base = self.branch.as_ref().map(Into::into);
        let view = View::prepare(
            &self.dirs,
            &self.policy,
            None,
            self.view_kind(attended),
            base,
        )?;
        let caches = Set::unclaimed(&self.dirs, &self.policy);
        let spec = self.blueprint(&view, &caches, None)?;
        let words: Vec<_> = spec
            .command
            .iter()
            .map(|word| shell_word(&word.to_string_lossy()))
            .collect();
        let layers = [Layer::Landlock, Layer::Seccomp, Layer::Nftables].map(|layer| {
            if spec.has(layer) {
                layer.to_string()
            } else {
                format!("{layer} (OFF)")
            }
        });
        let names: Vec<_> = spec
            .env
            .iter()
            .map(|(name, _)| name.to_string_lossy())
            .collect();
        let host_uid = spec.user.dedicated.unwrap_or(spec.user.ids).0;
        let mut lines = vec![
            self.headline(&view),
            format!("command: {}", words.join(" ")),
            format!(
                "user: uid {} inside, uid {host_uid} on the host, no capabilities",
                spec.user.ids.0
            ),
            format!("layers: namespaces, mounts, {}", layers.join(", ")),
            format!("limits: {}", spec.limits),
            format!("environment: {}, and the proxy's own", names.join(" ")),
        ];
        lines.extend(
            self.policy
                .publish
                .iter()
                .map(|port| format!("published port: {port}")),
        );
        lines.extend(
            self.policy
                .host_ports
                .iter()
                .map(|port| format!("host port: {port}")),
        );
        for host in &self.policy.subject.agent_hosts {
            lines.push(format!(
                "the agent's host {}: {}",
                host.endpoint,
                host.routes.join(", ")
            ));
        }
        lines.push("files:".into());
        lines.extend(spec.mounts.iter().map(|mount| format!("  {mount}")));
        lines.push("rules:".into());
        lines.extend(
            self.policy
                .describe()
                .iter()
                .map(|rule| format!("  {rule}")),
        );
        lines.extend(
            self.policy
                .warnings
                .iter()
                .chain(&view.warnings)
                .map(|warning| format!("warning: {warning}")),
        );
        let left_out = self.agent.iter().flat_map(|agent| agent.left_out());
        lines.extend(left_out.map(|note| format!("left out: {note}")));
        Ok(lines.iter().map(|line| printable(line)).collect())
    }
}
