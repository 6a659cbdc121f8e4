# A cluster behind a proxy, with single sign-on, an audit log, a private CA and a log server.
# Put the CA's certificate beside this file as company-ca.pem, and the mirror's password in MIRROR_PASSWORD.
settings:
  machine:
    trusted_cas: [{ from_file: company-ca.pem }]
    proxy:
      http: http://proxy.example.com:3128
      https: http://proxy.example.com:3128
      no_proxy: [logs.example.com]
    hosts: { proxy.example.com: [192.0.2.10], logs.example.com: [192.0.2.11] }
  logs:
    destinations:
      - url: syslog+tls://logs.example.com:6514
  kubernetes:
    node_names: hostname
    registry_mirrors:
      - registry: registry.invalid
        url: https://mirror.example.com:5000
        username: puller
        password: { from_env: MIRROR_PASSWORD }
    api_server:
      names: [kubernetes.example.com]
      authentication:
        jwt:
          - issuer: { url: "https://sso.example.com", audiences: [kubernetes] }
            claimMappings:
              username: { claim: sub, prefix: "sso:" }
              groups: { claim: groups, prefix: "sso:" }
      audit_policy:
        omitStages: [RequestReceived]
        rules:
          - { level: None, userGroups: ["system:nodes", "system:unauthenticated"] }
          - { level: None, resources: [{ group: coordination.k8s.io }] }
          - { level: Metadata, resources: [{ group: "", resources: [secrets] }], verbs: [get, list] }
          - { level: Metadata, verbs: [create, update, patch, delete] }
    manifests:
      - name: access
        content: |
          apiVersion: rbac.authorization.k8s.io/v1
          kind: ClusterRoleBinding
          metadata: { name: developers }
          roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view }
          subjects:
            - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sso:developers" }
nodes:
  - match: { hostname: "cp-*" }
    roles: [consensus, kubernetes-controller]
  - match: { hostname: "rack*" }
    roles: [kubernetes-worker]
  - match: { labels: { gpu: "true" } }
    settings:
      kubernetes: { taints: ["gpu=true:NoSchedule"] }
