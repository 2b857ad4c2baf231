# Selects Tutti as the Ascend toolkit. Source it from bash or zsh:
#
#   source PREFIX/share/tutti/ascend/set_env.sh

if [ -n "${BASH_VERSION-}" ]; then
  _tutti_root=${BASH_SOURCE[0]}
elif [ -n "${ZSH_VERSION-}" ]; then
  eval '_tutti_root=${(%):-%x}'
else
  echo "set_env.sh: this shell cannot tell a script where it is. Source it from bash or zsh." >&2
  return 1
fi
_tutti_root=$(dirname -- "$(readlink -f -- "$_tutti_root")")

export ASCEND_HOME_PATH="$_tutti_root"
export ASCEND_TOOLKIT_HOME="$_tutti_root"
export ASCEND_HOME="$_tutti_root"
export ASCEND_TOOLKIT_ROOT="$_tutti_root"
export NPU_HOME_PATH="$_tutti_root"
export ATB_HOME_PATH="$_tutti_root"

# Our folder comes first, and once. An empty entry would stand for the working directory.
_tutti_entry=":$_tutti_root/lib64:"
_tutti_rest=":${LD_LIBRARY_PATH-}:"
_tutti_rest=${_tutti_rest//"$_tutti_entry"/:}
_tutti_rest=${_tutti_rest#:}
_tutti_rest=${_tutti_rest%:}
export LD_LIBRARY_PATH="$_tutti_root/lib64${_tutti_rest:+:$_tutti_rest}"

unset _tutti_root _tutti_entry _tutti_rest
