# shellcheck shell=bash
# Starts a cluster of one node in the guest, with its logs in the current folder. The node's address is on loopback.

# await WHAT COMMAND...: fails with the end of each log if the command has not succeeded in ten minutes.
await() {
    local deadline=$((SECONDS + 600))
    until "${@:2}" >/dev/null 2>&1; do
        [ $SECONDS -lt $deadline ] || { echo "No $1." && tail -n 15 ./*.log && exit 1; }
        sleep 5
    done
    echo "$1 after $SECONDS s"
}

start() { "$@" >"$1.log" 2>&1 & }

start_runtime() {
    mkdir cni pause
    echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
        "ipam": {"type": "host-local", "subnet": "10.98.0.0/24", "routes": [{"dst": "10.99.0.1/32"}]}}]}' >cni/pods.conflist
    cat >containerd.toml <<END
version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = 'localhost/pause:1'
[plugins.'io.containerd.cri.v1.runtime'.cni]
bin_dirs = ['/usr/lib/cni']
conf_dir = '$PWD/cni'
END
    start containerd --config containerd.toml
    await containerd ctr version
    tar -C /usr/bin -cf pause/layer.tar busybox
    jq -n --arg layer "sha256:$(sha256sum <pause/layer.tar | cut -d' ' -f1)" '{architecture: "amd64", os: "linux",
        rootfs: {type: "layers", diff_ids: [$layer]}, config: {Entrypoint: ["/busybox", "sleep", "inf"]}}' >pause/config.json
    echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' >pause/manifest.json
    tar -C pause -c manifest.json config.json layer.tar | ctr -n k8s.io images import - >/dev/null
}

start_control_plane() {
    openssl ecparam -name prime256v1 -genkey -noout -out key.pem
    echo 'fake-token,admin,1,system:masters' >tokens
    export KUBECONFIG=$PWD/kubeconfig
    echo '{"kind": "Config", "apiVersion": "v1", "current-context": "a", "users": [{"name": "a", "user": {"token": "fake-token"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}]}' >kubeconfig
    start etcd --data-dir etcd
    start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --bind-address=127.0.0.1 --advertise-address=10.99.0.1 \
        --endpoint-reconciler-type=none --token-auth-file=tokens --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \
        --service-account-issuer=https://cluster.test --service-cluster-ip-range=10.96.0.0/24 --kubelet-preferred-address-types=InternalIP
    await "API server" curl -fsk -H 'Authorization: Bearer fake-token' https://127.0.0.1:6443/api/v1/namespaces/default
    start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port=0 --controllers=job,serviceaccount,persistentvolume-binder
}

start_node() {
    echo '{"kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/v1beta1", "resolvConf": "", "makeIPTablesUtilChains": false,
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
        "runtimeRequestTimeout": "10m"}' >kubelet.json
    start kubelet --config kubelet.json --kubeconfig kubeconfig --hostname-override node --node-ip 10.99.0.1
    await node sh -c 'curl -fsk -H "Authorization: Bearer fake-token" https://127.0.0.1:6443/api/v1/nodes/node | grep KubeletReady'
}

ip link set lo up
ip address add 10.99.0.1/32 dev lo
mount --make-rshared /
start_runtime
start_control_plane
start_node
