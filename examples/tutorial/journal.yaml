# The tutorial's application: a web server that keeps a line for each of its starts on a volume.
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: journal }
spec:
  selector:
    matchLabels: { app: journal }
  template:
    metadata:
      labels: { app: journal }
    spec:
      containers:
        - name: web
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              echo "started at $(date)" >> /data/index.html && sync /data/index.html
              trap exit TERM
              httpd -f -p 8080 -h /data & wait
          readinessProbe:
            tcpSocket: { port: 8080 }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 64Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: journal
  annotations: { cairn.dev/address: 10.70.0.80 }
spec:
  type: LoadBalancer
  selector: { app: journal }
  ports: [{ port: 80, targetPort: 8080 }]
