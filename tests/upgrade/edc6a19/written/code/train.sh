# Five steps from the run's last checkpoint, and then whatever it is given.
saved=$BUCKET_MOUNT/$TPUDECK_RUN.$TPUDECK_WORKER
step=$(cat "$saved" 2>/dev/null || echo 0)
[ "$step" = 0 ] || echo "resumed from step $step"
for _ in 1 2 3 4 5; do
  step=$((step + 1))
  echo "step $step | loss $((20 - step)).5"
  sleep 0.2
done
echo "$step" >"$saved"
echo "saved step $step"
echo "naïve ✓ from worker $TPUDECK_WORKER" >&2
eval "$1"
