# Three small machines that each do everything. Found the cluster with kubernetes.node_names=hostname.
settings:
  kubernetes:
    node_names: hostname
    kubelet:
      configuration: { maxPods: 200, imageGCHighThresholdPercent: 70, imageGCLowThresholdPercent: 50 }
    dns:
      # The router knows the names of the house.
      stub_domains: { home.arpa: [192.168.1.1] }
    manifests:
      - name: media
        content: |
          apiVersion: v1
          kind: Namespace
          metadata: { name: media }
          ---
          apiVersion: v1
          kind: LimitRange
          metadata: { name: defaults, namespace: media }
          spec:
            limits:
              - { type: Container, defaultRequest: { cpu: 50m, memory: 64Mi } }
  load_balancer:
    pools:
      - name: house
        addresses: [192.168.1.200-192.168.1.220]
  machine:
    sysctls: { fs.inotify.max_user_instances: "8192", net.core.somaxconn: "8192" }
nodes:
  - match: {}
    roles: [consensus, kubernetes-controller, kubernetes-worker]
