//! Real containers of Podman and runc. Docker and containerd are played by runc and their files.

use std::fs;

use serde_json::{Value, json};

use super::{costs_by, in_namespace};
use crate::support::TestEnv;

/// Keeps the engines' files in the namespace, and their cgroups under one that is removed again.
const SET_UP: &str = r#"
    for folder in /run /var/lib /dev/shm; do mount -t tmpfs tmpfs $folder; done
    remove_cgroups() { kill -9 -1 || true; sleep 0.2; find /sys/fs/cgroup -depth -type d -path "*/$PERFTAP_SESSION*" -delete; }
    trap remove_cgroups EXIT
    podman() { command podman --storage-driver vfs --cgroup-manager cgroupfs --events-backend none --runtime runc "$@"; }
    limits="--network none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 --cgroup-parent /$PERFTAP_SESSION"
"#;

fn build_root(env: &TestEnv) {
    fs::create_dir(env.path("root")).unwrap();
    env.build("split.c -static -o root/split");
    env.build("requests.c -static -o root/requests");
}

on_collectors! { ebpf;
    fn podmans_containers_are_found_by_name_and_id_and_across_a_restart(env) {
        needs!(tool "podman");
        build_root(env);
        let truth = in_namespace(env, &(SET_UP.to_owned() + r#"
            tar -C root -c . | podman import --quiet - localhost/work >&2
            id=$(podman run $limits -d -i --name idle localhost/work /requests)
            perftap ps --json >ps
            fails perftap record --container idel
            perftap record --container ${id:0:12} -d 100ms -o by-id
            perftap start -a -o all --session all
            perftap start --container idle -o out
            podman run $limits --rm --name batch localhost/work /split 500
            podman restart -t 0 idle >&2
            podman exec idle /split 1000 | sed 's/^[a-z]*/restarted/'
            perftap stop; perftap stop --session all
        "#));
        let rows: Vec<Value> = serde_json::from_slice(&fs::read(env.path("ps")).unwrap()).unwrap();
        let contained: Vec<_> = rows.iter().filter(|it| !it["container"].is_null()).collect();
        assert_eq!(Vec::from_iter(contained.iter().map(|it| [&it["name"], &it["container"]])), [["requests", "idle"]]);
        assert_eq!(env.json("report by-id --view processes --format json")["rows"][0]["name"], "requests");

        let (all, costs) = (env.profile("all"), costs_by(env, "all", "container"));
        env.profile("all --where container=batch").assert_split(&truth, &["sixty", "thirty", "ten"]);
        all.assert_time_near(costs["idle"], truth.figure("restarted"), 12);
        assert!(all.summary["top_services"].as_array().unwrap().iter().any(|it| it["name"] == "idle"), "{}", all.summary);
        // A process that the container's own have not started is found by polling.
        let (followed, restarted) = (env.profile("out"), truth.figure("restarted"));
        followed.assert_time_in(followed.under("work"), restarted / 3..restarted * 11 / 10);
        truth.assert_stderr(&["container idel is not running", "mean `idle`"]);
    }
}

on_collectors! { ebpf;
    fn docker_containerd_runc_and_systemd_give_their_names(env) {
        needs!(tool "runc");
        build_root(env);
        let [docker, cri] = ["d", "c"].map(|it| it.repeat(64));
        let pod = json!({
            "io.kubernetes.cri.container-name": "api",
            "io.kubernetes.cri.sandbox-name": "shop-7f9",
            "io.kubernetes.cri.sandbox-namespace": "prod",
        });
        for (bundle, cgroup, annotations) in [
            ("docker", format!("docker-{docker}.scope"), json!({})),
            ("cri", format!("cri-containerd-{cri}.scope"), pod),
            ("plain", "plain".into(), json!({})),
        ] {
            let config = json!({
                "ociVersion": "1.0.2",
                "root": { "path": env.path("root") },
                "process": { "cwd": "/", "args": ["/split", "300"], "user": { "uid": 0, "gid": 0 } },
                "mounts": [{ "destination": "/proc", "type": "proc" }, { "destination": "/dev", "type": "tmpfs" }],
                "linux": { "cgroupsPath": format!("/{}/{cgroup}", env.name), "namespaces": [{ "type": "pid" }, { "type": "mount" }] },
                "annotations": annotations,
            });
            fs::create_dir(env.path(bundle)).unwrap();
            fs::write(env.path(bundle).join("config.json"), config.to_string()).unwrap();
        }
        in_namespace(env, &format!(r#"{SET_UP}
            mkdir -p /var/lib/docker/containers/{docker} /run/containerd/io.containerd.runtime.v2.task/k8s.io
            echo '{{"Name": "/web", "Config": {{"Labels": {{}}}}}}' >/var/lib/docker/containers/{docker}/config.v2.json
            cp -r cri /run/containerd/io.containerd.runtime.v2.task/k8s.io/{cri}
            unit=$(findmnt -n -t cgroup2 -o TARGET | head -1)/$PERFTAP_SESSION/backup.service; mkdir -p $unit
            perftap start -a -o out
            for bundle in docker cri plain; do runc run -b $bundle $bundle; done
            sh -c "echo 0 >$unit/cgroup.procs; exec root/split 300"
            perftap stop
        "#));
        let profile = env.profile("out");
        for (key, value) in [("container", "web"), ("container", "api"), ("pod", "shop-7f9"), ("namespace", "prod"), ("container", "plain"), ("unit", "backup.service")] {
            let costs = costs_by(env, "out -p split", key);
            profile.assert_time_near(costs.get(value).copied().unwrap_or_else(|| panic!("{costs:?}")), 305_000_000, 12);
        }
    }
}
