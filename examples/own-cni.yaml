# A cluster whose pod network is a DaemonSet's. This one wires up the reference plugins, which is enough for one
# layer-2 network. For Cilium or Calico, put its rendered manifests in its place: see docs/own-network.md.
settings:
  kubernetes:
    node_names: hostname
    pod_network: none
    network_policy: false
    manifests:
      - name: cni
        content: |
          apiVersion: apps/v1
          kind: DaemonSet
          metadata: { name: reference-cni, namespace: kube-system }
          spec:
            selector: { matchLabels: { app: reference-cni } }
            template:
              metadata: { labels: { app: reference-cni } }
              spec:
                hostNetwork: true
                tolerations: [{ operator: Exists }]
                terminationGracePeriodSeconds: 0
                volumes:
                  - { name: programs, hostPath: { path: /opt/cni/bin } }
                  - { name: configuration, hostPath: { path: /etc/cni/net.d } }
                containers:
                  - name: install
                    # Any image with BusyBox will do.
                    image: registry.invalid/busybox:1
                    env: [{ name: NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }]
                    securityContext: { capabilities: { add: [NET_ADMIN] } }
                    volumeMounts:
                      - { name: programs, mountPath: /opt/cni/bin }
                      - { name: configuration, mountPath: /etc/cni/net.d }
                    command:
                      - sh
                      - -ec
                      - |
                        # The node at x.y.z.N gives its pods 10.192.N.0/24.
                        own=${NODE_IP##*.}
                        for n in $(seq 254); do
                          [ $n = $own ] || ip route replace 10.192.$n.0/24 via ${NODE_IP%.*}.$n || true
                        done
                        cp /opt/cni/bin/ptp /opt/cni/bin/own-ptp.new && mv /opt/cni/bin/own-ptp.new /opt/cni/bin/own-ptp
                        cat > /etc/cni/net.d/new <<END
                        { "cniVersion": "1.0.0", "name": "reference", "plugins": [{ "type": "own-ptp", "ipam":
                          { "type": "host-local", "subnet": "10.192.$own.0/24", "routes": [{ "dst": "0.0.0.0/0" }] } }] }
                        END
                        mv /etc/cni/net.d/new /etc/cni/net.d/10-reference.conflist
                        while sleep 3600; do :; done
