# Three servers. docs/deployment.md says how to make the image and the Secret that this needs.
apiVersion: v1
kind: ConfigMap
metadata:
  name: zabra
data:
  zoo.cfg: |
    dataDir=/var/lib/zabra
    tickTime=2000
    clientPort=2181
    admin.serverAddress=0.0.0.0
    admin.serverPort=8080
    quorum.secretFile=/run/zabra/quorum.secret
    # A new pod's own name may not resolve yet.
    quorumListenOnAllIPs=true
    server.1=zabra-0.zabra-peers:2888:3888;2181
    server.2=zabra-1.zabra-peers:2888:3888;2181
    server.3=zabra-2.zabra-peers:2888:3888;2181
---
# Gives each pod its name. None is ready before they have found each other.
apiVersion: v1
kind: Service
metadata:
  name: zabra-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: zabra
  ports:
    - {name: peer, port: 2888}
    - {name: http, port: 8080}
---
# For clients: only the servers that serve.
apiVersion: v1
kind: Service
metadata:
  name: zabra
spec:
  selector:
    app.kubernetes.io/name: zabra
  ports:
    - {name: client, port: 2181}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zabra
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: zabra
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zabra
spec:
  serviceName: zabra-peers
  # It must equal the number of server.N lines.
  replicas: 3
  # One at a time, the first pod would wait for a quorum for ever.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: zabra
  template:
    metadata:
      labels:
        app.kubernetes.io/name: zabra
    spec:
      automountServiceAccountToken: false
      # The variables for a Service named zabra would begin as zabractl's own do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        # Where this profile forbids io_uring, the server uses epoll.
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: zabra
      containers:
        - name: zabra
          image: zabra:0.1.0
          command:
            - sh
            - -ec
            - |
              expr "${POD_NAME##*-}" + 1 >/var/lib/zabra/myid
              exec zabra /etc/zabra/zoo.cfg \
                ${SUPER_DIGEST:+"-DDigestAuthenticationProvider.superDigest=$SUPER_DIGEST"}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: SUPER_DIGEST
              valueFrom:
                secretKeyRef: {name: zabra, key: super.digest, optional: true}
          ports:
            - {name: client, containerPort: 2181}
            - {name: peer, containerPort: 2888}
            - {name: http, containerPort: 8080}
          # Ten minutes for recovery.
          startupProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 2
            failureThreshold: 300
          # It holds without a quorum, since a restart would not bring one back.
          livenessProbe:
            httpGet: {path: /live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/zabra}
            - {name: config, mountPath: /etc/zabra, readOnly: true}
            - {name: secret, mountPath: /run/zabra, readOnly: true}
      volumes:
        - name: config
          configMap: {name: zabra}
        - name: secret
          secret:
            secretName: zabra
            defaultMode: 0440
            items: [{key: quorum.secret, path: quorum.secret}]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
