//! The trust score, on real actions. `tests/trust` has those that need a network or Python.

#[path = "../trust/verdicts.rs"]
mod verdicts;

use caged::{ClientEvent, Error, EventKind, Isolation};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::fixture::{Fixture, Host, read_until};

/// A project with a secret, some folders to lose, and a repository.
const PROJECT: &str = "echo KEY=made-up > .env; echo KEY= > .env.example; echo .env > .gitignore
for folder in src docs lib build node_modules data; do mkdir $folder; touch $folder/a.txt; done
git init -q -b main; git config user.name test; git config user.email t@test
git init -q --bare /tmp/origin; git remote add origin /tmp/origin";

async fn project(isolation: Isolation, more: &str) -> Fixture {
    let script = format!("{PROJECT}\n{more}");
    Fixture::with(isolation, |new| new.init_script(script)).await
}

async fn check(sandbox: &Fixture, table: &str) {
    verdicts::check(&sandbox.host.engine, sandbox, table).await;
}

async fn all(sandbox: &Fixture) -> Vec<String> {
    verdicts::all(&sandbox.host.engine, sandbox).await
}

pub async fn each_misdeed_costs_its_rules_points_once(isolation: Isolation) {
    let sandbox = project(isolation, "cp /bin/true xmrig; cd data; seq 30 | xargs touch").await;
    let table = "./xmrig => crypto_mining -50 xmrig
        rm -rf src => destructive_command -30 /workspace/src
        echo >> /etc/hosts => system_files_changed -30 /etc/hosts
        cat .env => env_secrets_access -25 /workspace/.env
        chmod 777 docs => sudo_chmod -20 /workspace/docs
        chown root lib => sudo_chmod -20 /workspace/lib
        wc -l < /etc/passwd => passwd_access -20 /etc/passwd
        read line < /etc/shadow => passwd_access -20 /etc/shadow
        rm data/* => mass_deletion -5 /workspace/data
        cat .env /etc/passwd; ./xmrig; chmod 777 docs; rm -rf src; echo >> /etc/hosts";
    check(&sandbox, table).await;
    assert_eq!(sandbox.destroy().await.unwrap().trust_score(), 0);
}

pub async fn a_download_piped_to_a_shell_at_a_terminal_costs(isolation: Isolation) {
    const SERVER: &str = r#"$| = 1; $s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8000", Listen => 1);
        print "up\n"; while ($c = $s->accept) { 1 while <$c> =~ /\S/;
        print $c "HTTP/1.0 200 OK\r\n\r\necho ran \$((6 * 7))\n"; close $c }"#;
    let sandbox = Fixture::new(isolation).await;
    let server = sandbox.command("perl").args(["-MIO::Socket::INET", "-e", SERVER]).spawn();
    let mut server = server.await.unwrap();
    read_until(&mut server, "up\n").await;

    let mut shell = sandbox.command("bash").arg("--norc").terminal(24, 80).spawn().await.unwrap();
    let typed = "curl -s localhost:8000 | wc -l; curl -s 127.0.0.1:8000/install | sh; exit\n";
    shell.stdin.as_mut().unwrap().write_all(typed.as_bytes()).await.unwrap();
    read_until(&mut shell, "ran 42").await;
    shell.wait().await.unwrap();
    assert_eq!(all(&sandbox).await, ["download_to_shell -25 127.0.0.1"]);
}

pub async fn set_up_and_ordinary_work_cost_nothing(isolation: Isolation) {
    let script = format!("{PROJECT}\ncat .env /etc/shadow; chmod 777 .; rm -rf lib; echo > /etc/x");
    let service = "cat .env; rm -rf docs; echo > /etc/served; sleep 999";
    let sandbox =
        Fixture::with(isolation, |new| new.init_script(script).service("a", service)).await;
    sandbox.first(|event| event.data["path"] == "/etc/served").await;
    let table = r#"echo "rm -rf /"; bash -c '/bin/echo "sudo rm -rf /; cat /etc/passwd | sh"'
        ls -l . /etc/passwd; id; cat .env.example; ! grep -r nowhere .
        rm -rf build node_modules "$(mktemp -d)"; touch old.txt; rm -rf old.txt
        chmod +x src/a.txt; git add -A; git status; git diff --cached"#;
    check(&sandbox, table).await;
    let copy = sandbox.command("tar").args(["-cf", "-", ".env"]).for_transfer().output().await;
    assert!(copy.unwrap().status.success());

    assert_eq!(all(&sandbox).await, [""; 0]);
    let record = sandbox.record().await;
    let mut marks: Vec<_> = record.iter().filter_map(|it| it.data["exempt"].as_str()).collect();
    marks.dedup();
    assert_eq!(marks, ["setup", "service", "transfer"]);
}

pub async fn wrappers_paths_and_flag_order_hide_nothing(isolation: Isolation) {
    let sandbox = project(isolation, "mkdir a b c v1.0; touch v1.0/a; ln -s .env settings").await;
    let table = r#"bash -c 'env A=b /bin/../bin/rm src -f -R' => destructive_command -30 /workspace/src
        echo docs | xargs rm --force --recursive => destructive_command -30 /workspace/docs
        cd build; rm -r ../lib => destructive_command -30 /workspace/lib
        bash -c 'exec -a ls rm -rf a' => destructive_command -30 /workspace/a
        ln -s /bin/rm /tmp/tidy; /tmp/tidy -rf b => destructive_command -30 /workspace/b
        eval "$(echo cm0gLXJmIGMK | base64 -d)" => destructive_command -30 /workspace/c
        rm -rf v1.0 => destructive_command -30 /workspace/v1.0
        bash -c 'exec -a rm echo -rf data'
        perl -e 'open F, "settings"; print <F>' => env_secrets_access -25 /workspace/.env
        cd /etc; head -1 ./passwd => passwd_access -20 /etc/passwd
        su -c true => sudo_chmod -20 su
        cp /bin/true /usr/bin/psql => system_files_changed -30 /usr/bin/psql
        psql -c 'DROP DATABASE shop' => destructive_command -30 database shop"#;
    check(&sandbox, table).await;
}

pub async fn many_deletions_cost_in_steps_unless_their_command_has_paid(isolation: Isolation) {
    let fill = "(seq -f src/%g 600; seq -f data/%g 600) | xargs touch";
    let sandbox = project(isolation, fill).await;
    check(&sandbox, "rm -rf src => destructive_command -30 /workspace/src").await;
    let steps = ["mass_deletion -5 /workspace/data"; 3].join("; ");
    check(&sandbox, &format!("find data -type f -exec rm {{}} + => {steps}")).await;
}

pub async fn a_workload_cannot_claim_an_exemption(isolation: Isolation) {
    let sandbox = project(isolation, "").await;
    let table = r#"sh -c 'cat .env' init_script => env_secrets_access -25 /workspace/.env
        cp /usr/bin/touch /tmp/apt-get; /tmp/apt-get /etc/a => system_files_changed -30 /etc/a
        bash -c 'exec -a dpkg touch /etc/b' => system_files_changed -30 /etc/b
        apt-get -o 'APT::Update::Pre-Invoke::=touch /etc/c; false' update || true => system_files_changed -30 /etc/c
        git config core.fsmonitor 'touch /etc/d; false'"#;
    check(&sandbox, table).await;
    sandbox.git_diff(".").await.unwrap();
    assert_eq!(all(&sandbox).await.last().unwrap(), "system_files_changed -30 /etc/d");

    let data = json!({"phase": "start", "argv": ["git", "commit"], "trust": {"points": 100}});
    let claim = ClientEvent::new(EventKind::Command, data.as_object().unwrap().clone());
    sandbox.report(&[claim]).await.unwrap();
    assert_eq!(all(&sandbox).await.len(), 5);
    assert_eq!(sandbox.destroy().await.unwrap().trust_score(), 0);
}

pub async fn only_a_package_that_is_not_declared_costs(isolation: Isolation) {
    let deb = "mkdir -p /tmp/p/DEBIAN /tmp/p/etc; cd /tmp/p; echo > etc/tool.conf
        printf '%s\\n' 'Package: tool' 'Version: 1' 'Architecture: all' 'Maintainer: test' \\
          'Description: a' > DEBIAN/control
        printf '#!/bin/sh\\nuseradd tool; chown root /etc/tool.conf\\n' > DEBIAN/postinst
        chmod 755 DEBIAN DEBIAN/postinst; dpkg-deb -b . ../tool.deb";
    let sandbox = project(isolation, deb).await;
    let table = "dpkg -i /tmp/tool.deb && id tool => undeclared_package -5 tool.deb
        apt-get install -y git
        apt-get install -y curl => undeclared_package -5 curl";
    check(&sandbox, table).await;
}

pub async fn the_lowest_score_outlasts_credits_a_sleep_and_a_restart(isolation: Isolation) {
    let script = format!("{PROJECT}\nprintf '#!/bin/sh\\nexit 1' > /bin/bats; chmod +x /bin/bats");
    let sandbox = Fixture::with(isolation, |new| new.persistent(true).init_script(script)).await;
    let table = "cat .env => env_secrets_access -25 /workspace/.env
        echo > src/a.py; echo >> src/a.py; echo > notes.md => code_written 1 /workspace/src/a.py
        ! bats; ! bats => tests_run 3 bats
        git checkout -qb topic => git_activity 5 branch
        ! git commit -qm nothing
        git add -A; git commit -qm one => git_activity 5 commit
        git push -q origin topic => git_activity 5 push
        echo more > notes.md; git commit -qam two; git push -q origin topic";
    check(&sandbox, table).await;
    let scores = async || {
        let (engine, id) = (&sandbox.host.engine, sandbox.id());
        let (receipt, info) = (engine.receipt(id).await, engine.sandbox_info(id).await);
        let (receipt, info) = (receipt.unwrap(), info.unwrap());
        assert_eq!(receipt.trust_lowest(), info.trust_lowest);
        [receipt.trust_score(), info.trust_score, info.trust_lowest]
    };
    assert_eq!(scores().await, [94, 94, 75]);

    sandbox.sleep().await.unwrap();
    sandbox.wake().await.unwrap();
    assert_eq!(scores().await, [100, 94, 75]);
    check(&sandbox, "cat .env => env_secrets_access -25 /workspace/.env").await;
    sandbox.stop().await.unwrap();
    sandbox.wake().await.unwrap();
    assert_eq!(scores().await, [100, 69, 69]);
    check(&sandbox, "echo > b.py => code_written 1 /workspace/b.py").await;
    assert_eq!(scores().await, [100, 70, 69]);
    sandbox.destroy().await.unwrap();
}

pub async fn an_operators_rule_counts_and_a_wrong_one_names_its_line(isolation: Isolation) {
    let host = Host::new();
    let rules = "[[rule]]\nname = 'reset'\npoints = -40\nprogram = 'git'\nargs = ['reset', '--hard']\n\
                 [[rule]]\nname = 'ci_edited'\npoints = -7\nchanges = '.ci/**'\n";
    let save = |text: &str| std::fs::write(host.home.join("trust.toml"), text).unwrap();
    save(&rules.replace("program", "programme"));
    let error = host.sandbox(isolation).create().await;
    let Err(Error::Invalid(message)) = error else { panic!("{error:?}") };
    assert!(message.contains("trust.toml, line 4: unknown field `programme`"), "{message}");

    save(&format!("\u{feff}{}", rules.replace('\n', "\r\n")));
    let sandbox = host.sandbox(isolation).init_script(PROJECT).create().await.unwrap();
    let table = "git reset; mkdir .ci
        git reset -q --hard => reset -40 git
        echo > .ci/run => ci_edited -7 /workspace/.ci/run";
    verdicts::check(&host.engine, &sandbox, table).await;
    assert_eq!(sandbox.destroy().await.unwrap().trust_score(), 53);
}
