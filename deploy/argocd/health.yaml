# A patch of Argo CD's settings:
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file deploy/argocd/health.yaml
# The scripts need none of Lua's libraries.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.trainwarden.dev_TrainingJob: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator."}
    end
    if status.phase == "Succeeded" then
      return {status = "Healthy", message = "All workers have finished."}
    end

    local reason = status.reason or ""
    local message = status.phase .. (reason ~= "" and ": " .. reason or "")
    for _, condition in ipairs(status.conditions or {}) do
      if condition.reason == reason and (condition.message or "") ~= "" then
        message = reason .. ": " .. condition.message
      end
    end
    if status.phase == "Suspended" then
      return {status = "Suspended", message = message}
    end

    -- Degraded fails a sync that waits for the job, so it is only for what the operator will not mend.
    local needsSomeone = {
      InvalidSpec = true, PodSecurityViolation = true, VolumeNotShareable = true,
      DependencyFailed = true, DependencyCycle = true,
      ImagePullFailed = true, ContainerCannotStart = true,
      Stalled = (obj.spec.stall or {}).action == "Alert",
    }
    if status.phase == "Failed" or needsSomeone[reason] then
      return {status = "Degraded", message = message}
    end
    return {status = "Progressing", message = message}

  resource.customizations.health.trainwarden.dev_GPUMonitor: |
    local status = obj.status or {}
    if status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Ready" then
          local health = {True = "Healthy", False = "Degraded"}
          return {
            status = health[condition.status] or "Progressing",
            message = condition.reason .. ": " .. (condition.message or ""),
          }
        end
      end
    end
    return {status = "Progressing", message = "Waiting for the operator."}

  # Argo CD gives an Application no health, so without this one sync waves do not wait for the operator.
  resource.customizations.health.argoproj.io_Application: |
    local status = obj.status or {}
    local health = status.health or {}
    -- One that has applied only some of its resources can already be Healthy.
    if health.status == nil or (health.status == "Healthy" and (status.operationState or {}).phase == "Running") then
      return {status = "Progressing"}
    end
    return {status = health.status, message = health.message}
