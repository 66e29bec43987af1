case $- in
*i*) echo "This is a limabean sandbox. If a site is blocked, ask for it: limabean ask DOMAIN --reason 'why' --wait 10m" ;;
esac
