apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "trainwarden.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "trainwarden.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "trainwarden.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "trainwarden.selector" . | nindent 8 }}
        {{- range $key, $value := .Values.podLabels }}
        {{ $key }}: {{ $value | toString | quote }}
        {{- end }}
      annotations:
        {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" }}
        {{- range $key, $value := mergeOverwrite $scrape .Values.podAnnotations }}
        {{ $key }}: {{ $value | toString | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "trainwarden.serviceAccount" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "trainwarden.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "trainwarden.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --image={{ include "trainwarden.image" . }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --cuda-runtime-class={{ .Values.runtimeClass.cuda }}
            - --rocm-runtime-class={{ .Values.runtimeClass.rocm }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat | default "text" }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
