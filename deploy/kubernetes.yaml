# A cluster for the Dask Kubernetes operator. docs/clusters.md has the instructions.
# The secret dlms-storage, if it exists, gives the workers their AWS_* variables.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dlms
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &unprivileged
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
      volumes: &volumes
        - name: tls
          secret:
            secretName: dlms-tls
            defaultMode: 288  # 0440
      containers:
        - name: scheduler
          image: dlms-dist
          imagePullPolicy: IfNotPresent
          # The dashboard stays on the pod's loopback, which `kubectl port-forward` reaches.
          command: [dlms, scheduler, "0.0.0.0:8786", --tls, /tls]
          ports:
            - name: tcp-comm
              containerPort: 8786
              protocol: TCP
          volumeMounts: &mounts
            - name: tls
              mountPath: /tls
              readOnly: true
          resources:
            requests: {cpu: "1", memory: 4Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: dlms
        dask.org/component: scheduler
      ports:
        - name: tcp-comm
          protocol: TCP
          port: 8786
          targetPort: tcp-comm
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      securityContext: *unprivileged
      volumes: *volumes
      containers:
        - name: worker
          image: dlms-dist
          imagePullPolicy: IfNotPresent
          command: [dlms, worker, "dlms-scheduler:8786", --tls, /tls, --workers, "1"]
          envFrom:
            - secretRef:
                name: dlms-storage
                optional: true
          volumeMounts: *mounts
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
