# MongoDB for a campaign. It needs the secret `hullscan-mongodb` with the key `password`: see docs/how-to/cluster.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hullscan-mongodb
data:
  # Runs once, on an empty volume. The image's own way to make a user puts the password in a command line.
  user.js: |
    db.createUser({ user: "hullscan", pwd: process.env.PASSWORD, roles: ["dbOwner"] });
---
apiVersion: v1
kind: Service
metadata:
  name: hullscan-mongodb
spec:
  clusterIP: None
  selector: { app: hullscan-mongodb }
  ports: [{ name: mongodb, port: 27017 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hullscan-mongodb
spec:
  serviceName: hullscan-mongodb
  selector:
    matchLabels: { app: hullscan-mongodb }
  template:
    metadata:
      labels: { app: hullscan-mongodb }
    spec:
      containers:
        - name: mongodb
          image: mongo:8
          args: [--auth]
          env:
            - { name: MONGO_INITDB_DATABASE, value: hullscan }
            - name: PASSWORD
              valueFrom:
                secretKeyRef: { name: hullscan-mongodb, key: password }
          readinessProbe:
            tcpSocket: { port: 27017 }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: data, mountPath: /data/db }
            - { name: first-start, mountPath: /docker-entrypoint-initdb.d }
      volumes:
        - name: first-start
          configMap: { name: hullscan-mongodb }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
