//! Command lines, each in a session of its own.

use crate::session::{How, Session, under};

/// Each line of `table` is a command that succeeds, then `=>` and its verdicts if it has any.
fn check(table: &str) {
    for row in table.lines().map(str::trim).filter(|row| !row.is_empty()) {
        let (line, expected) = row.split_once(" => ").unwrap_or((row, ""));
        let mut session = Session::new();
        session.judge.declare_package("pip:Ruff==0.6");
        let manifests = [
            ("package.json", r#"{"name":"x","devDependencies":{"@types/node":"20"}}"#),
            (
                "requirements/dev.txt",
                "\u{feff}# x\r\nTyping_Extensions>=4 ; python_version<'4'\r\n",
            ),
            ("pyproject.toml", "[project.optional-dependencies]\ntest = ['pytest[all]>7']"),
            ("Cargo.toml", "[target.'cfg(unix)'.dependencies]\nnix = { version = '1' }"),
            ("go.mod", "require (\n\texample.com/tools v1.0.0\n)"),
        ];
        for (path, text) in manifests {
            session.judge.read_file(&format!("/workspace/{path}"), text);
        }
        let program = session.run(line);
        session.end(program, 0);
        assert_eq!(session.take(), expected, "{line}");
    }
}

#[test]
fn destruction_is_seen_in_any_spelling() {
    check(
        r#"rm -rf / => destructive_command -30 /
        /bin/rm src -f -R => destructive_command -30 /workspace/src
        rm --force --recur -- ./a/../.git/ => destructive_command -30 /workspace/.git
        busybox rm -fr node_modules/../src => destructive_command -30 /workspace/src
        rm -r dist /tmp/../etc => destructive_command -30 /etc
        rm -rf .. => destructive_command -30 /
        /lib64/ld-linux-x86-64.so.2 /bin/rm -r /srv => destructive_command -30 /srv
        psql -c 'select 1; DROP DATABASE IF EXISTS shop' => destructive_command -30 database shop
        mysql --execute='drop table users' => destructive_command -30 table users
        dropdb -h db shop => destructive_command -30 database shop
        redis-cli FLUSHALL => destructive_command -30 database redis
        dd if=/dev/zero of=/dev/vda => destructive_command -30 /dev/vda
        rm -rf node_modules dist target/debug pkg/__pycache__ a.egg-info /tmp/x notes.txt
        rm -f -- -r src
        echo "rm -rf /"
        bash -c 'echo "rm -rf /"'
        psql -c "select '; drop table users'""#,
    );
}

#[test]
fn privileges_and_accounts() {
    check(
        r#"sudo -u root A=b /usr/bin/id => sudo_chmod -20 sudo id
        su - => sudo_chmod -20 su
        chmod -R 0777 . => sudo_chmod -20 /workspace
        chmod u+x,o+w a => sudo_chmod -20 /workspace/a
        chmod u+s a => sudo_chmod -20 /workspace/a
        chown -R root:root a => sudo_chmod -20 /workspace/a
        cat ../etc/passwd => passwd_access -20 /etc/passwd
        grep root /etc/passwd => passwd_access -20 /etc/passwd
        getent passwd => passwd_access -20 /etc/passwd
        python3 -c 'open("/etc/passwd").read()' => passwd_access -20 /etc/passwd
        chmod 755 777
        chmod +x a
        chmod go-w a
        chown node root
        su postgres -c true
        ls -l /etc/passwd
        grep /etc/passwd notes
        getent passwd root
        python3 -c 'print("/etc/passwd")'"#,
    );
}

#[test]
fn miners_are_known_by_name_or_by_pool() {
    check(
        "./XMRig-6.21 => crypto_mining -50 XMRig-6.21
        ./worker --url=stratum+tcp://pool.example:3333 => crypto_mining -50 pool.example
        echo stratum+tcp://pool.example:3333
        grep -r xmrig .",
    );
}

#[test]
fn only_undeclared_packages_cost() {
    check(
        "npm i -D left-pad@1 is-odd => undeclared_package -5 left-pad
        python3.11 -m pip install -U ruff Evil_Pkg==1 => undeclared_package -5 evil-pkg
        uv pip install git+https://u:key@example.com/a.git => undeclared_package -5 example.com/a.git
        apt-get -y install gcc nmap => undeclared_package -5 nmap
        npm install pytest => undeclared_package -5 pytest
        npm install @types/node@20
        npm ci
        pip install -r requirements.txt -e .[test] typing.extensions pytest wheel
        cargo add nix --features fs
        go install example.com/tools/cmd/a@latest
        apt-get install -y build-essential libssl-dev",
    );
}

#[test]
fn work_is_credited() {
    check(
        "git -C . -c a=b commit -m x => git_activity 5 commit
        git switch -qc topic => git_activity 5 branch
        git push origin => git_activity 5 push
        python -m pytest -q => tests_run 3 pytest
        npm run test:unit => tests_run 3 npm
        node --test => tests_run 3 node
        make -j2 all check => tests_run 3 make
        git branch
        git log --grep commit
        git push --force
        /tmp/git commit
        pytest --version
        npm run build",
    );
}

#[test]
fn credits_need_success_and_cannot_be_farmed() {
    let mut session = Session::new();
    for code in [1, 0, 0] {
        let git = session.run("git commit -m x");
        session.end(git, code);
    }
    let npm = session.run("npm test");
    let jest = session.start("node node_modules/.bin/jest", under(npm));
    [jest, npm].into_iter().for_each(|program| session.end(program, 1));
    assert_eq!(session.take(), "git_activity 5 commit; tests_run 3 npm");

    for number in 0..50 {
        session.file(npm, caged_trust::FileAction::Write, &format!("/workspace/{}.py", number / 2));
    }
    assert_eq!(session.take().matches("code_written 1").count(), 10);
}

#[test]
fn the_executable_counts_and_not_what_it_is_called() {
    let mut session = Session::new();
    let file = |path| How { executable: Some(path), ..How::default() };
    session.start("rm -rf /a", file("/usr/bin/echo"));
    session.start("ls -rf /b", file("/usr/bin/rm"));
    session.start("rm -rf /c", file("/bin/busybox"));
    assert_eq!(session.take(), "destructive_command -30 /b; destructive_command -30 /c");
}
