# Sends every trainwarden alert to Slack, and the critical ones and idle nodes by email too.
global:
  slack_api_url_file: /etc/alertmanager/secrets/slack-webhook-url
  smtp_smarthost: smtp.example.com:587
  smtp_from: alertmanager@example.com
  smtp_auth_username: alertmanager
  smtp_auth_password_file: /etc/alertmanager/secrets/smtp-password

route:
  receiver: nobody
  routes:
    - matchers: [service = trainwarden]
      receiver: slack
      group_by: [alertname, namespace, monitor]
      continue: true
    - matchers: [service = trainwarden, severity = critical]
      receiver: email
      group_by: [alertname]
    - matchers: [alertname = UnusedResources]
      receiver: email
      group_by: [alertname]
      repeat_interval: 24h

receivers:
  - name: nobody
  - name: slack
    slack_configs:
      - channel: "#gpus"
        send_resolved: true
        title: "{{ .CommonLabels.alertname }} ({{ .Status }})"
        text: |-
          {{ range .Alerts }}{{ .Annotations.summary }} {{ .Annotations.description }}
          {{ end }}
  - name: email
    email_configs:
      - to: gpu-admins@example.com
